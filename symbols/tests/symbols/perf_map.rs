use emul_symbols::{PerfMap, PerfMapFile};
use emul_tests::{Scratch, skip};

/// Of the code that is at these addresses now.
fn names<const N: usize>(map: &PerfMap, addresses: [u64; N]) -> [&str; N] {
    addresses.map(|it| map.function_at(it + map.offset_at(it)).map_or("", |it| &it.name))
}

#[test]
fn later_lines_replace_earlier_ones_and_a_half_written_line_waits() {
    let dir = Scratch::new();
    let (mut file, mut map) = (PerfMapFile::new(dir.path().join("map")), PerfMap::default());
    let addresses = [0xff, 0x100, 0x110, 0x120, 0x140];
    let first = "100 40 old one\r\nnonsense\nffffffffffffffff 2 wraps\n0x110 0x10 ne";

    dir.write("map", first);
    file.read_into(&mut map);
    assert_eq!(names(&map, addresses), ["", "old one", "old one", "old one", ""]);

    dir.write("map", format!("{first}w\n"));
    file.read_into(&mut map);
    assert_eq!(names(&map, addresses), ["", "old one", "new", "old one", ""]);
    assert_eq!(map.function_at(0x110).unwrap().name, "old one");
}

#[test]
fn what_an_earlier_process_wrote_is_passed_over() {
    let dir = Scratch::new();
    let mut file = PerfMapFile::new(dir.write("map", "100 8 stale\n"));
    let mut map = PerfMap::default();
    let mut read = |text: &str| {
        dir.write("map", text);
        file.read_into(&mut map);
        names(&map, [0x100, 0x200]).join(",")
    };
    assert_eq!(read("100 8 stale\n200 8 added\n"), ",added");
    assert_eq!([read(""), read("100 8 fresh\n")], [",added", "fresh,added"]);
}

#[test]
fn a_link_or_another_user_s_file_is_not_read() {
    let dir = Scratch::new();
    let [mut link, mut file] = ["link", "map"].map(|name| PerfMapFile::new(dir.path().join(name)));
    let (mut map, path) = (PerfMap::default(), dir.write("map", "100 8 planted\n"));
    std::os::unix::fs::symlink(&path, link.path()).unwrap();
    link.read_into(&mut map);
    match std::os::unix::fs::chown(&path, Some(54321), None) {
        Ok(()) => file.read_into(&mut map),
        Err(_) => skip("only root can make another user's file"),
    }
    assert_eq!(map.functions(), []);
}
