fn main() {
    let length = std::env::args().nth(1).map_or(10, |length| length.parse().unwrap());
    let mut values = sorter::descending(length);
    sorter::insertion_sort(&mut values);
    println!("{:?}", values.first());
}
