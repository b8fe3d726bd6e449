//! What other profilers write in the Callgrind format reads with their totals.

use emul_tests::{Run, Scratch, require};

use super::{json, number, row};

#[test]
fn profiles_that_xdebug_appended_add_up() {
    require!("php", "php-cli and php-xdebug");
    let dir = Scratch::new();
    dir.write("a.php", "<?php function f($n) { return $n ? f($n - 1) : 0; } f(4);");
    let settings = "mode=profile output_dir=. profiler_output_name=out profiler_append=1";
    let settings = Vec::from_iter(settings.split(' ').map(|it| format!("-dxdebug.{it}")));
    for _ in 0..2 {
        dir.command("php").args(&settings).args(["-dxdebug.use_compression=0", "a.php"]).succeed();
    }
    let text = dir.read("out");
    let lines = Vec::from_iter(text.lines());
    let own_costs = lines.windows(2).filter(|pair| pair[0].starts_with("fn="));
    let time = |pair: &[&str]| pair[1].split(' ').nth(1).unwrap().parse::<u64>().unwrap();
    let report = json(&dir, "report out");
    assert_eq!(number(&report["totals"]["Time_(10ns)"]), own_costs.map(time).sum::<u64>());
    assert_eq!(row(&report, "f")["calls"], 10);
}
