//! Rows of costs, one column per event, stored without an allocation per row.

use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

/// A key may have several rows; they add up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table<Key> {
    width: usize,
    keys: Vec<Key>,
    cells: Vec<u64>,
}

impl<Key> Table<Key> {
    pub fn new(width: usize) -> Self {
        Table { width, keys: Vec::new(), cells: Vec::new() }
    }

    pub fn reserve(&mut self, rows: usize) {
        self.keys.reserve(rows);
        self.cells.reserve(rows * self.width);
    }

    /// Appends a row of zeros, for the caller to fill.
    pub fn push(&mut self, key: Key) -> &mut [u64] {
        let start = self.cells.len();
        self.keys.push(key);
        self.cells.resize(start + self.width, 0);
        &mut self.cells[start..]
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn key_mut(&mut self, row: usize) -> &mut Key {
        &mut self.keys[row]
    }

    pub fn row(&self, row: usize) -> &[u64] {
        &self.cells[row * self.width..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [u64] {
        &mut self.cells[row * self.width..][..self.width]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Key, &[u64])> {
        self.keys.iter().enumerate().map(|(row, key)| (key, self.row(row)))
    }

    /// Adds rows to earlier ones in place. `row_of` is given each key and the first row that is not
    /// in use, and gives that row or an earlier one.
    pub(crate) fn join_rows(&mut self, mut row_of: impl FnMut(&Key, u32) -> u32) {
        let (width, mut kept) = (self.width, 0);
        for row in 0..self.len() {
            let to = row_of(&self.keys[row], kept as u32) as usize;
            if to < kept {
                self.add_to_earlier(to, row);
            } else {
                self.keys.swap(kept, row);
                self.cells.copy_within(row * width..(row + 1) * width, kept * width);
                kept += 1;
            }
        }
        self.keys.truncate(kept);
        self.cells.truncate(kept * width);
    }

    /// Adds one row to an earlier one.
    pub fn add_to_earlier(&mut self, earlier: usize, row: usize) {
        let (before, rest) = self.cells.split_at_mut(row * self.width);
        add_costs(&mut before[earlier * self.width..][..self.width], rest);
    }

    /// The sum of each column.
    pub fn totals(&self) -> Vec<u64> {
        let mut totals = vec![0; self.width];
        self.iter().for_each(|(_, costs)| add_costs(&mut totals, costs));
        totals
    }
}

impl Table<()> {
    /// A table that is indexed by row alone.
    pub fn zeroed(rows: usize, width: usize) -> Self {
        Table { width, keys: vec![(); rows], cells: vec![0; rows * width] }
    }
}

/// A table with one row per key, in the order in which the keys first came.
#[derive(Clone, Debug)]
pub struct Sums<Key> {
    table: Table<Key>,
    rows: FxHashMap<Key, u32>,
}

impl<Key: Copy + Eq + Hash> Sums<Key> {
    pub fn new(width: usize) -> Self {
        Sums { table: Table::new(width), rows: FxHashMap::default() }
    }

    /// Returns the key's row.
    pub fn add(&mut self, key: Key, costs: &[u64]) -> usize {
        let row = *self.rows.entry(key).or_insert_with(|| {
            self.table.push(key);
            self.table.len() as u32 - 1
        }) as usize;
        add_costs(self.table.row_mut(row), costs);
        row
    }

    pub fn row_of(&self, key: &Key) -> Option<usize> {
        self.rows.get(key).map(|&row| row as usize)
    }

    pub fn get(&self, key: &Key) -> Option<&[u64]> {
        self.row_of(key).map(|row| self.table.row(row))
    }

    pub fn table(&self) -> &Table<Key> {
        &self.table
    }

    pub fn into_table(self) -> Table<Key> {
        self.table
    }
}

/// A table of very many rows with few distinct costs, each of which is stored once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepetitiveTable<Key> {
    keys: Vec<Key>,
    /// Each row's place in `distinct`.
    places: Vec<u32>,
    distinct: Table<()>,
    known: FxHashMap<Box<[u64]>, u32>,
}

impl<Key> RepetitiveTable<Key> {
    /// Takes over a table's memory, without looking for rows that are alike.
    pub(crate) fn from_table<Old>(table: Table<Old>, key: impl FnMut(Old) -> Key) -> Self {
        let Table { width, keys, cells } = table;
        let rows = keys.len();
        RepetitiveTable {
            keys: keys.into_iter().map(key).collect(),
            places: (0..rows as u32).collect(),
            distinct: Table { width, keys: vec![(); rows], cells },
            known: FxHashMap::default(),
        }
    }

    pub(crate) fn keys_mut(&mut self) -> &mut [Key] {
        &mut self.keys
    }

    pub fn new(width: usize) -> Self {
        let (distinct, known) = (Table::new(width), FxHashMap::default());
        RepetitiveTable { keys: Vec::new(), places: Vec::new(), distinct, known }
    }

    pub fn reserve(&mut self, rows: usize) {
        self.keys.reserve(rows);
        self.places.reserve(rows);
    }

    pub fn push(&mut self, key: Key, costs: &[u64]) {
        let place = self.known.get(costs).copied().unwrap_or_else(|| {
            let place = self.distinct.len() as u32;
            self.distinct.push(()).copy_from_slice(costs);
            self.known.insert(costs.into(), place);
            place
        });
        self.keys.push(key);
        self.places.push(place);
    }

    /// Appends a row with the costs of an earlier one, which is quicker than looking them up.
    pub fn push_like(&mut self, key: Key, earlier: usize) {
        self.keys.push(key);
        self.places.push(self.places[earlier]);
    }

    /// Works something out once for each distinct row of costs. Gives it by row.
    pub fn map_costs<T>(&self, map: impl FnMut(&[u64]) -> T) -> MappedCosts<'_, T> {
        let values = self.distinct.iter().map(|((), costs)| costs).map(map).collect();
        MappedCosts { places: &self.places, values }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn width(&self) -> usize {
        self.distinct.width()
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn row(&self, row: usize) -> &[u64] {
        self.distinct.row(self.places[row] as usize)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Key, &[u64])> {
        self.keys.iter().enumerate().map(|(row, key)| (key, self.row(row)))
    }
}

/// See [`RepetitiveTable::map_costs`].
pub struct MappedCosts<'a, T> {
    places: &'a [u32],
    values: Vec<T>,
}

impl<T> Index<usize> for MappedCosts<'_, T> {
    type Output = T;

    fn index(&self, row: usize) -> &T {
        &self.values[self.places[row] as usize]
    }
}

/// Adds column by column. The readers refuse totals that do not fit, so only the repeatedly
/// counted inclusive costs of a recursion can saturate.
#[inline]
pub fn add_costs(sum: &mut [u64], costs: &[u64]) {
    for (sum, cost) in sum.iter_mut().zip(costs) {
        *sum = sum.saturating_add(*cost);
    }
}

/// Adds `costs` so many `times`.
#[inline]
pub fn add_multiple(sum: &mut [u64], costs: &[u64], times: u64) {
    for (sum, cost) in sum.iter_mut().zip(costs) {
        *sum = sum.saturating_add(cost.saturating_mul(times));
    }
}
