//! The HTML page, used in headless Chromium.

use emul_tests::{ParallelSample, Run, Scratch, require};
use serde_json::{Value, json};

use super::{awkward_profile, emul, profiled_expr};

/// Runs after the page's own script, and leaves what `steps` returns as the page's only text.
const DRIVER: &str = r#"<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent);
const click = (selector, text) => all(selector).find((node) => node.textContent.includes(text)).click();
const enter = (id, value, type) => Object.assign(byId(id), { value }).dispatchEvent(new Event(type));
const first = () => texts("td.name")[0];
const spell = (letter) => `\\u00${letter.charCodeAt(0).toString(16)}`;
document.body.textContent = `RESULT ${JSON.stringify(steps()).replace(/[<>&]/g, spell)}`;
</script>"#;

fn use_page(dir: &Scratch, options: &str, steps: &str) -> Value {
    drive(dir, &emul(dir, &format!("export out --format=html{options}")).stdout, steps)
}

fn drive(dir: &Scratch, page: &str, steps: &str) -> Value {
    let page = dir.write(
        "page.html",
        format!("{page}<script>const steps = () => {{ {steps} }};</script>{DRIVER}"),
    );
    let mut chromium = dir.command("chromium");
    chromium.args(["--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=browser"]);
    chromium.args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    let run = chromium.args(["--enable-logging=stderr", "--dump-dom"]).arg(page).succeed();
    assert!(!run.stderr.contains(":CONSOLE"), "{run}");
    let result = run.stdout.split_once(">RESULT ").expect("the steps ran").1;
    serde_json::from_str(result.split('<').next().unwrap()).unwrap()
}

#[test]
fn it_can_be_searched_sorted_zoomed_and_followed() {
    require!("chromium", "chromium");
    let steps = r##"
        const seen = { first: first(), source: texts(".code").some((it) => it.includes("// FAULT")) };
        click("#callers tr", "factor");
        seen.caller = texts("#detail h2")[0];
        click("#functions th button", "Calls");
        seen.mostCalled = first();
        enter("search", "BIG_in", "input");
        seen.found = texts("#functions td.name");
        all(".bar").find((it) => data.functions[it.bar.fn].name === "expr::small_inputs").click();
        seen.zoomed = all(".bar").find((it) => it.textContent === "expr::small_inputs").style.width;
        click(".card", "Instructions");
        seen.event = byId("event").selectedOptions[0].text;
        const background = () => getComputedStyle(document.body).backgroundColor;
        const before = background();
        byId("theme").click();
        seen.hasThemes = background() !== before;
        return seen;"##;
    let expected = json!({
        "first": "expr::Parser::numberinlined",
        "source": true,
        "caller": "expr::Parser::factor",
        "mostCalled": "expr::Parser::factor",
        "found": ["expr::big_input"],
        "zoomed": "100%",
        "event": "Ir: Instructions",
        "hasThemes": true,
    });
    assert_eq!(use_page(&profiled_expr(), "", steps), expected);
}

#[test]
fn a_scaling_study_has_findings_a_timeline_and_a_plot() {
    require!("chromium", "chromium");
    let (Some(sim), dir) = (ParallelSample::build("sim-gcc"), Scratch::new()) else { return };
    let options = ["scale", "--cores=1,2,4", "--html=scale.html"];
    dir.emul().args(options).arg(&sim.executable).arg("imbalance").succeed();
    let steps = r##"
        const canvas = byId("timeline");
        const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
        const colours = new Set(new Uint32Array(pixels.buffer));
        const isDrawn = (colour) => colours.has(parseInt(`ff${colour.match(/\w\w/g).reverse().join("")}`, 16));
        const height = canvas.height;
        byId("calls").click();
        return {
            findings: texts("#findings b"),
            drawn: [WORK_COLOUR, WAIT_COLOURS.barrier, WAIT_COLOURS.lock].map(isDrawn),
            showsCalls: canvas.height > height,
            points: all("#scaling circle").length,
        };"##;
    let site = sim.position_of("FAULT:imbalance");
    let expected = json!({
        "findings": [format!("Load imbalance in the parallel region at {site} in abm::interact")],
        "drawn": [true, true, false],
        "showsCalls": true,
        "points": 6,
    });
    assert_eq!(drive(&dir, &dir.read("scale.html"), steps), expected);
}

#[test]
fn names_stay_text_in_a_comparison() {
    require!("chromium", "chromium");
    let dir = awkward_profile();
    dir.write("base", dir.read("out").replace(" 5\n", " 4\n"));
    let steps =
        r##"return [first(), texts(".code")[0], texts("#functions td")[2], all("#x").length];"##;
    let name = "</script><b id=x>\"a\\\";&amp;]]>\\u{1b}[31m";
    assert_eq!(use_page(&dir, " --base base", steps), json!([name, name, "+25.00%", 0]));
}
