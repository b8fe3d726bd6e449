use emul_symbols::PerfMap;
use emul_tests::Scratch;

#[test]
fn later_lines_replace_earlier_ones_and_a_half_written_line_waits() {
    let dir = Scratch::new();
    let mut map = PerfMap::default();
    let names = |map: &PerfMap| {
        [0xff, 0x100, 0x110, 0x120, 0x140].map(|it| map.function_at(it).map(|it| it.name.clone()))
    };
    let name = |text: &str| Some(text.to_owned());
    let first = "100 40 JS:*old file.js:1\r\nnonsense\nffffffffffffffff 2 wraps\n0x110 0x10 ne";

    map.update(&dir.write("map", first)).unwrap();
    let old = || name("JS:*old file.js:1");
    assert_eq!(names(&map), [None, old(), old(), old(), None]);

    map.update(&dir.write("map", format!("{first}w\n"))).unwrap();
    assert_eq!(names(&map), [None, old(), name("new"), old(), None]);
}
