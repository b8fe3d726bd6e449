//! The page's views of threads, ranks, loops and the heap.

use emul_tests::{ParallelSample, Run, Scratch, Source};
use serde_json::json;

use super::{Browser, FOCUSED, NARROW, WIDE, expect_fit, expect_marked, open};

const TOOLTIP: &str = "text('#tooltip')";

/// Whether the timeline has a pixel of the colour that its legend gives to something.
fn is_drawn(meaning: &str) -> String {
    format!(
        "((canvas, key) => {{
            const pixels = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data;
            const wanted = key?.firstChild.style.background.match(/\\d+/g).join();
            return pixels.some((_, at) => at % 4 === 0 && pixels.slice(at, at + 3).join() === wanted);
        }})(one('canvas'), one('.legend span', '{meaning}'))"
    )
}

#[test]
fn a_scaling_study_has_findings_a_timeline_and_a_plot() {
    let (Some(sim), Some(page)) = (ParallelSample::build("sim-gcc"), Browser::start(WIDE)) else {
        return;
    };
    let (dir, options) = (Scratch::new(), ["scale", "--cores=1,2,4", "--html=scale.html"]);
    dir.emul().args(options).arg(&sim.executable).arg("imbalance").succeed();
    page.open(&dir, "scale.html#line=&function=main");
    page.expect(&format!("[{}, {}]", is_drawn("work"), is_drawn("barrier")), json!([true, true]));
    page.expect("all('.plot circle').length", 6);

    page.tab_to("#timeline");
    page.press("Down Down Home");
    page.expect(&format!("{TOOLTIP}.includes('thread 2,')"), true);
    let is_at_barrier = || {
        page.press("Right");
        page.evaluate(&format!("{TOOLTIP}.startsWith('barrier')")) == true
    };
    assert!((0..20).any(|_| is_at_barrier()));
    page.press("Enter");
    let zoomed = page.evaluate("location.hash");
    assert!(zoomed.as_str().unwrap().contains("time="), "{zoomed}");
    page.press("Plus Plus Shift+Right");
    page.go("back");
    page.go("back");
    page.go("refresh");
    page.expect("[location.hash, one('#whole-run').disabled]", json!([zoomed, false]));
    page.click("#whole-run", "");
    page.drag("#timeline canvas", 100, 0);
    page.expect("one('#whole-run').disabled", false);
    page.press("Esc");
    page.expect("one('#whole-run').disabled", true);
    let height = page.evaluate("one('.extent').style.height");
    page.click("#calls", "");
    assert_ne!(page.evaluate("one('.extent').style.height"), height);

    page.tab_to(".plot circle");
    page.press("Down Down");
    page.expect(&format!("/^Whole program.*× on 4/.test({TOOLTIP})"), true);
    page.tab_to("#findings button");
    page.expect(&format!("{FOCUSED}.includes('{}')", sim.position_of("FAULT:imbalance")), true);
    page.press("Enter");
    expect_marked(&page, "FAULT:imbalance");

    let Some(phone) = Browser::start(NARROW) else { return };
    phone.open(&dir, "scale.html");
    expect_fit(&phone);
    phone.expect(&is_drawn("barrier"), true);
    phone.click("#findings button", "");
    expect_marked(&phone, "FAULT:imbalance");
}

const KERNELS: &str = "#include <stdlib.h>
__attribute__((noipa)) double *grow(int n) {
    return calloc(n, sizeof(double)); // GROW
}
__attribute__((noipa)) double sum(double *a, int n) {
    double s = 0;
    for (int i = 0; i < n; i++) s += a[i]; // SUM
    return s;
}
__attribute__((noipa)) void scale(double *a, int n) {
    for (int i = 0; i < n; i++) a[i] = a[i] * 3 + 1; // SCALE
}
int main(void) {
    double *a = grow(1000), s = 0; // FIRST
    for (int i = 0; i < 300; i++) {
        void *volatile small = malloc(8); // SMALL
        free(small);
        scale(a, 500);
        s += sum(a, 1000);
    }
    return s < 0;
}
";

fn profiled_kernels(option: &str) -> Scratch {
    let (dir, program) =
        (Scratch::new(), Source::text("kernels.c", KERNELS).flags("-O2 -g").build());
    dir.emul().args(["-q", "-o", "out", option]).arg(program).succeed();
    dir
}

#[test]
fn the_heap_leads_to_the_lines_that_allocate() {
    let dir = profiled_kernels("--heap=yes");
    let Some(page) = open(&dir, "", NARROW) else { return };
    page.click("#views button", "Heap");
    expect_fit(&page);
    page.expect(
        "texts('#heap tbody tr:first-child td').slice(0, 4)",
        json!(["kernels.c:3", "76.9%", "8,000", "1"]),
    );
    page.click("#heap-stack td", "kernels.c:14");
    expect_marked(&page, "FIRST");
    page.click("#heap th button", "Allocations");
    page.tab_to("#heap tr");
    page.press("Home Enter");
    expect_marked(&page, "SMALL");
    page.expect("text('#source [aria-selected=true] td')", "2,400");
}

#[test]
fn loops_are_on_a_roofline_and_lead_to_their_lines() {
    let dir = profiled_kernels("--flops=yes");
    let Some(page) = open(&dir, "", WIDE) else { return };
    page.click("#views button", "Loops");
    expect_marked(&page, "SUM");
    page.expect(
        "texts('#loops tbody tr:first-child td').slice(2, 4)",
        json!(["FP chain", "1,000"]),
    );
    page.click("#loops td", "kernels.c:11");
    expect_marked(&page, "SCALE");
    page.go("refresh");
    page.expect("text('#limit-panel h3')", "kernels.c:11 in scale");

    // Both do a FLOP for 8 bytes, and the sum is the slower.
    let place = "all('.plot circle').slice(0, 2).map((it) => it.getBoundingClientRect())";
    let relation = "([a, b]) => [Math.abs(a.x + a.width / 2 - b.x - b.width / 2) < 1, a.y > b.y]";
    page.expect(&format!("({relation})({place})"), json!([true, true]));
    page.tab_to(".plot circle");
    page.press("Up");
    page.expect(&format!("/^kernels.c:7.*, 0.125 a byte/.test({TOOLTIP})"), true);
    expect_marked(&page, "SUM");
}
