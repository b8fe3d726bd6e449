//! The extents of dataspaces and datasets, and how many points are selected.

use rustc_hash::FxHashMap;

use super::{new_id, status};
use crate::analysis::calls::call::{Call, product};
use crate::analysis::calls::sizes::Observer;

/// `H5S_SELECT_SET` and `H5S_SCALAR`.
const SET: u64 = 0;
const SCALAR: u64 = 0;

#[derive(Default)]
pub(super) struct Spaces {
    spaces: FxHashMap<u64, Space>,
    datasets: FxHashMap<u64, Dataset>,
    /// How many times a dataset has been resized. It is the clock that dates what is known.
    resizes: u64,
    /// When that was last done through a handle that was opened, and so may be of any dataset.
    last_resize_of_opened: u64,
    /// A virtual dataset grows with its sources, so from then on any dataset may.
    has_virtual_datasets: bool,
}

#[derive(Clone, Default)]
struct Extent {
    rank: Option<u64>,
    lengths: Option<Vec<u64>>,
    points: Option<u64>,
}

#[derive(Clone, Copy, Default)]
enum Selection {
    #[default]
    Unknown,
    All,
    /// A list of points, which `H5Sselect_elements` can add to.
    Elements(u64),
    Hyperslab(u64),
    /// The program asked how many points there are, but not of what kind.
    Counted(u64),
}

#[derive(Clone, Default)]
struct Space {
    extent: Extent,
    selection: Selection,
    /// The dataset that had the same extent, and when.
    origin: Option<(u64, u64)>,
}

#[derive(Default)]
struct Dataset {
    extent: Extent,
    as_of: u64,
    /// Two handles that were both created are of different datasets.
    is_created: bool,
}

impl Extent {
    fn of(rank: u64, lengths: Option<Vec<u64>>) -> Self {
        Self { rank: Some(rank), points: lengths.clone().and_then(product), lengths }
    }

    fn or(self, other: Self) -> Self {
        Self {
            rank: self.rank.or(other.rank),
            lengths: self.lengths.or(other.lengths),
            points: self.points.or(other.points),
        }
    }
}

impl Spaces {
    pub(super) fn selected(&self, id: u64) -> Option<u64> {
        let space = self.spaces.get(&id)?;
        match space.selection {
            Selection::Unknown => None,
            Selection::All => space.extent.points,
            Selection::Elements(it) | Selection::Hyperslab(it) | Selection::Counted(it) => Some(it),
        }
    }

    pub(super) fn points_of_dataset(&self, id: u64) -> Option<u64> {
        self.extent_of_dataset(id).points
    }

    pub(super) fn create_dataset(&mut self, id: u64, space: u64) {
        let Extent { rank, lengths, points } = self.space(space).extent;
        let is_created = !self.has_virtual_datasets;
        let (lengths, points) = if is_created { (lengths, points) } else { (None, None) };
        let extent = Extent { rank, lengths, points };
        self.datasets.insert(id, Dataset { extent, as_of: self.resizes, is_created });
    }

    pub(super) fn resize_dataset(&mut self, id: u64, lengths: Option<Vec<u64>>) -> Option<()> {
        self.resizes += 1;
        let dataset = self.datasets.get_mut(&id);
        if !dataset.as_ref().is_some_and(|it| it.is_created) {
            self.last_resize_of_opened = self.resizes;
        }
        let dataset = dataset?;
        dataset.extent = dataset.extent.rank.map(|it| Extent::of(it, lengths)).unwrap_or_default();
        dataset.as_of = self.resizes;
        Some(())
    }

    pub(super) fn forget(&mut self, id: u64) {
        self.spaces.remove(&id);
        self.datasets.remove(&id);
    }

    /// Only its rank, if it may have been resized through another handle.
    fn extent_of_dataset(&self, id: u64) -> Extent {
        let Some(dataset) = self.datasets.get(&id) else { return Extent::default() };
        let last_resize =
            if dataset.is_created { self.last_resize_of_opened } else { self.resizes };
        match last_resize <= dataset.as_of {
            true => dataset.extent.clone(),
            false => Extent { rank: dataset.extent.rank, ..Extent::default() },
        }
    }

    fn space(&self, id: u64) -> Space {
        self.spaces.get(&id).cloned().unwrap_or_default()
    }

    fn create(&mut self, call: &Call, extent: Extent, origin: Option<(u64, u64)>) -> Option<()> {
        self.spaces.insert(new_id(call)?, Space { extent, selection: Selection::All, origin });
        Some(())
    }

    /// Changes the call's first argument. A call that failed may have done half of that.
    fn change(&mut self, call: &Call, change: impl FnOnce(&mut Space)) -> Option<()> {
        let space = self.spaces.entry(call.word(1)).or_default();
        match status(call) {
            Some(_) => change(space),
            None => *space = Space::default(),
        }
        Some(())
    }

    fn select(&mut self, call: &Call, selection: Option<Selection>) -> Option<()> {
        self.change(call, |space| space.selection = selection.unwrap_or_default())
    }

    fn set_extent(&mut self, call: &Call, extent: Extent) -> Option<()> {
        self.change(call, |space| {
            (space.extent, space.origin) = (extent, None);
            if let Selection::Counted(_) = space.selection {
                space.selection = Selection::Unknown;
            }
        })
    }

    /// Takes what the library has told the program about the call's first argument.
    fn learn(&mut self, call: &Call, answer: Extent) -> Option<()> {
        let space = self.spaces.entry(call.word(1)).or_default();
        space.extent = answer.or(std::mem::take(&mut space.extent));
        let (extent, (origin, as_of)) = (space.extent.clone(), space.origin?);
        let dataset = self.datasets.get_mut(&origin).filter(|it| it.as_of <= as_of)?;
        (dataset.extent, dataset.as_of) = (extent, as_of);
        Some(())
    }

    /// The lengths in the call's second argument, as many as its dataset has dimensions.
    fn new_lengths(&self, call: &Call) -> Option<Vec<u64>> {
        status(call)?;
        call.words(call.word(2), self.datasets.get(&call.word(1))?.extent.rank?)
    }

    /// One that is combined with the selection before it may overlap that, so it is unknown.
    fn hyperslab(&self, call: &Call) -> Option<Selection> {
        call.count(2).filter(|&operation| operation == SET)?;
        let rank = self.spaces.get(&call.word(1))?.extent.rank?;
        let blocks = if call.word(6) == 0 { Vec::new() } else { call.words(call.word(6), rank)? };
        product(call.words(call.word(5), rank)?.into_iter().chain(blocks)).map(Selection::Hyperslab)
    }

    /// Points are added only to other points. They replace any other selection.
    fn elements(&self, call: &Call) -> Option<Selection> {
        let earlier = match self.space(call.word(1)).selection {
            _ if call.count(2)? == SET => 0,
            Selection::Unknown | Selection::Counted(_) => return None,
            Selection::All | Selection::Hyperslab(_) => 0,
            Selection::Elements(points) => points,
        };
        earlier.checked_add(call.word(3)).map(Selection::Elements)
    }
}

/// From the arguments with this number and the next: a rank and an array of lengths.
fn given_extent(call: &Call, rank: usize) -> Extent {
    let of_rank = |length| Extent::of(length, call.words(call.word(rank + 1), length));
    call.count(rank).map(of_rank).unwrap_or_default()
}

pub(super) fn observer_of(name: &str) -> Option<Observer> {
    extent_observer(name).or(selection_observer(name))
}

fn extent_observer(name: &str) -> Option<Observer> {
    Some(match name {
        "Screate" => |call, known| {
            let points = Some((call.count(1)? == SCALAR).into());
            known.hdf5.spaces.create(call, Extent { points, ..Extent::default() }, None)
        },
        "Screate_simple" => {
            |call, known| known.hdf5.spaces.create(call, given_extent(call, 1), None)
        }
        "Dget_space" | "Aget_space" => |call, known| {
            let (spaces, dataset) = (&mut known.hdf5.spaces, call.word(1));
            spaces.datasets.entry(dataset).or_default();
            spaces.create(call, spaces.extent_of_dataset(dataset), Some((dataset, spaces.resizes)))
        },
        "Scopy" => |call, known| {
            let spaces = &mut known.hdf5.spaces;
            spaces.spaces.insert(new_id(call)?, spaces.space(call.word(1))).map(drop)
        },
        "Sset_extent_simple" => {
            |call, known| known.hdf5.spaces.set_extent(call, given_extent(call, 2))
        }
        "Sextent_copy" => |call, known| {
            let spaces = &mut known.hdf5.spaces;
            spaces.set_extent(call, spaces.space(call.word(2)).extent)
        },
        // A dataspace without dimensions has one point or none.
        "Sget_simple_extent_dims" => |call, known| {
            let rank = status(call).filter(|&rank| rank > 0)?;
            known.hdf5.spaces.learn(call, Extent::of(rank, call.words(call.word(2), rank)))
        },
        "Sget_simple_extent_ndims" => {
            |call, known| known.hdf5.spaces.learn(call, Extent::of(status(call)?, None))
        }
        "Sget_simple_extent_npoints" => |call, known| {
            let points = Some(new_id(call)?);
            known.hdf5.spaces.learn(call, Extent { points, ..Extent::default() })
        },
        "Dset_extent" => |call, known| {
            let spaces = &mut known.hdf5.spaces;
            spaces.resize_dataset(call.word(1), spaces.new_lengths(call))
        },
        // This one never shrinks a dimension.
        "Dextend" => |call, known| {
            let spaces = &mut known.hdf5.spaces;
            let both = spaces.extent_of_dataset(call.word(1)).lengths.zip(spaces.new_lengths(call));
            let longer = both.map(|(old, new)| old.into_iter().zip(new).map(|(a, b)| a.max(b)));
            spaces.resize_dataset(call.word(1), longer.map(Vec::from_iter))
        },
        "Orefresh" => |call, known| known.hdf5.spaces.resize_dataset(call.word(1), None),
        "Pset_virtual" => |_, known| {
            known.hdf5.spaces.has_virtual_datasets = true;
            Some(())
        },
        _ => return None,
    })
}

fn selection_observer(name: &str) -> Option<Observer> {
    Some(match name {
        "Sselect_all" => |call, known| known.hdf5.spaces.select(call, Some(Selection::All)),
        "Sselect_none" => {
            |call, known| known.hdf5.spaces.select(call, Some(Selection::Elements(0)))
        }
        "Sselect_elements" => |call, known| {
            let spaces = &mut known.hdf5.spaces;
            spaces.select(call, spaces.elements(call))
        },
        "Sselect_hyperslab" => |call, known| {
            let spaces = &mut known.hdf5.spaces;
            spaces.select(call, spaces.hyperslab(call))
        },
        "Sselect_copy" => |call, known| {
            let spaces = &mut known.hdf5.spaces;
            let selection = Some(spaces.space(call.word(2)).selection);
            // It may be all of another extent.
            spaces.select(call, selection.filter(|it| !matches!(it, Selection::Counted(_))))
        },
        "Smodify_select" => |call, known| known.hdf5.spaces.select(call, None),
        "Sget_select_npoints" => |call, known| {
            let (spaces, points) = (&mut known.hdf5.spaces, new_id(call)?);
            let space = spaces.spaces.entry(call.word(1)).or_default();
            match space.selection {
                Selection::All => {
                    return spaces
                        .learn(call, Extent { points: Some(points), ..Extent::default() });
                }
                Selection::Unknown => space.selection = Selection::Counted(points),
                _ => {}
            }
            Some(())
        },
        _ => return None,
    })
}
