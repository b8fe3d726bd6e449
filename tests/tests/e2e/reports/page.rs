//! The HTML page, used in headless Chromium.

mod browser;
mod views;

use emul_tests::{Run, Scratch};
use serde_json::json;

use super::{awkward_profile, emul, expr, line_with, number, profile, profiled_expr, row};
use browser::Browser;

const WIDE: u32 = 1280;
const NARROW: u32 = 400;

const SELECTED: &str = "one('#about h2').firstChild.data";
const MARKED_CODE: &str = "one('#source [aria-selected=true] .code')";
const FOCUSED: &str = "document.activeElement.textContent";
/// Every control, and the figures that follow from them.
const WHOLE_VIEW: &str = "[
    one('#event').value, one('#search').value, one('#mine').checked, one('#reset-zoom').disabled,
    texts('[aria-pressed=true]'), all('th[aria-sort]').map((it) => it.textContent + it.ariaSort),
    texts('#beside tbody tr'), texts('.bar:not(.unmatched)'), text('#about'),
    texts('#source [aria-selected=true]'),
]";

/// Exports `out` with the options, and opens the page.
fn open(dir: &Scratch, options: &str, width: u32) -> Option<Browser> {
    let browser = Browser::start(width)?;
    emul(dir, &format!("export out -o page.html{options}"));
    browser.open(dir, "page.html");
    Some(browser)
}

/// Whether the marked line can be seen, and has the text.
#[track_caller]
fn expect_marked(page: &Browser, text: &str) {
    let shows =
        format!("(line) => !!line && isInSight(line) && line.textContent.includes('{text}')");
    page.expect(&format!("({shows})({MARKED_CODE})"), true);
}

#[track_caller]
fn expect_fit(page: &Browser) {
    page.expect("document.documentElement.scrollWidth <= innerWidth", true);
    let controls = "all('header > *, .toolbar > *, .legend > *, .card')";
    let is_cut = "(it) => it.getBoundingClientRect().right > innerWidth";
    page.expect(&format!("{controls}.filter({is_cut}).map((it) => it.outerHTML)"), json!([]));
}

/// `main` calls `f0`, `f1` and so on, and each of those has the given cost on a line of its own.
fn flat_profile(costs: &[u64]) -> String {
    let functions = costs.iter().enumerate().filter(|it| *it.1 > 0).map(|(at, cost)| {
        format!("fn=main\ncfn=f{at}\ncalls=1 1\n1 {cost}\nfn=f{at}\n{} {cost}\n", at + 2)
    });
    let (functions, total) = (String::from_iter(functions), costs.iter().sum::<u64>());
    format!("version: 1\ncmd: ./flat\nevents: Ir\nfl=flat.c\n{functions}totals: {total}\n")
}

#[test]
fn the_address_holds_the_view() {
    let dir = profiled_expr();
    let Some(page) = open(&dir, "", WIDE) else { return };
    page.expect(SELECTED, "expr::Parser::number");
    let steps: [(&dyn Fn(), &str); 7] = [
        (&|| page.click("#callers tbody tr", "factor"), "function=expr::Parser::factor"),
        (&|| page.click("#functions th button", "Calls"), "sort=-calls"),
        (&|| page.click(".card", "Instructions"), "event=Ir"),
        (&|| page.click(".bar", "big_input"), "zoom=expr::big_input-"),
        (&|| page.click("#source .code", "evaluate(&text)"), "line=expr.rs:"),
        (&|| page.click("#mine", ""), "mine=yes"),
        (&|| page.press("/ Parser"), "search=Parser"),
    ];
    let mut views = vec![page.evaluate(WHOLE_VIEW)];
    for (step, setting) in steps {
        step();
        page.expect(&format!("location.hash.includes('{setting}')"), true);
        let view = page.evaluate(WHOLE_VIEW);
        assert!(!views.contains(&view), "{setting} changes nothing");
        views.push(view);
    }
    page.expect("text('#functions td.name')", "expr::Parser::factor");
    page.expect("one('.bar', 'big_input').style.width", "100%");
    let (link, last) = (page.evaluate("location.hash"), views[steps.len()].clone());

    page.go("refresh");
    page.expect(WHOLE_VIEW, last.clone());
    for (button, order) in [("back", [6, 5, 4, 3, 2, 1, 0]), ("forward", [1, 2, 3, 4, 5, 6, 7])] {
        for at in order {
            page.go(button);
            page.expect(WHOLE_VIEW, views[at].clone());
        }
    }
    page.open(&dir, &format!("page.html{}", link.as_str().unwrap()));
    page.expect(WHOLE_VIEW, last);

    // A link outlives a page whose functions are in another order.
    emul(&dir, "export out -o other.html --event=D1m");
    page.open(&dir, &format!("other.html{}", link.as_str().unwrap()));
    page.expect(&format!("[{SELECTED}, text('#notice')]"), json!(["expr::big_input", null]));
    page.expect("one('.bar', 'big_input').style.width", "100%");

    page.open(&dir, "page.html#event=No&function=%3Cb%3E&sort=--x&zoom=%&line=a.c:1&mine=2&view=x");
    page.expect(WHOLE_VIEW, views[0].clone());
    page.expect("text('#notice').includes('no function “<b>”') && location.hash", "");
}

#[test]
fn everything_works_by_keyboard() {
    let dir = profiled_expr();
    let Some(page) = open(&dir, "", WIDE) else { return };
    let cursor = "text('#tooltip b')";
    page.tab_to("#flame");
    page.expect(cursor, "expr::Parser::number");
    page.press("/ big_input Enter");
    page.expect(SELECTED, "expr::big_input");
    page.press("/ Esc");
    page.press("Shift+Tab Shift+Tab Right");
    page.expect(cursor, "expr::small_inputs");
    page.press("Up Space");
    page.expect(&format!("[{SELECTED}, one('#reset-zoom').disabled]"), json!(["expr::main", true]));
    page.press("Down Right Enter");
    page.expect("one('.bar.cursor', 'small_inputs').style.width", "100%");
    page.press("Esc");
    page.expect("one('#reset-zoom').disabled", true);

    page.tab_to("#functions th:nth-child(5) button");
    page.press("Enter");
    page.expect(&format!("[{FOCUSED}, text('th[aria-sort]')]"), json!(["Calls", "Calls"]));
    page.tab_to("#functions tr");
    page.press("Home Down");
    page.expect(SELECTED, "expr::Parser::product");
    page.tab_to("#callers tr");
    page.press("Enter");
    page.expect(SELECTED, "expr::Parser::sum");
    page.expect("document.activeElement.matches('#callers tr')", true);
    page.tab_to("#source tr");
    page.press("Up Enter");
    page.expect("document.activeElement.ariaSelected", "true");

    let background = page.evaluate("getComputedStyle(document.body).backgroundColor");
    page.tab_to("#theme");
    page.press("Enter ?");
    page.expect("one('dialog').open", true);
    page.go("refresh");
    assert_ne!(page.evaluate("getComputedStyle(document.body).backgroundColor"), background);
}

#[test]
fn a_search_leads_to_a_line_and_a_function_to_its_bars() {
    let dir = profiled_expr();
    let Some(page) = open(&dir, "", WIDE) else { return };
    let (fault, call) = (line_with(&expr(), "// FAULT"), line_with(&expr(), "evaluate(&text)"));
    page.press(&format!("/ diagnosis/expr.rs:{call}:5"));
    expect_marked(&page, "evaluate(&text)");
    page.expect("texts('#functions td.name')", json!(["expr::big_input"]));
    page.press(&format!("Esc expr.rs:{fault} Enter"));
    expect_marked(&page, "// FAULT");
    page.expect(SELECTED, "expr::Parser::number");

    // The zoom hides the first, and the second is far too thin without one.
    page.click(".bar", "big_input");
    for name in ["small_inputs", "_dl_important_hwcaps", "Parser::number"] {
        page.press(&format!("/ {name} Enter"));
        page.expect(&format!("{SELECTED}.endsWith('{name}')"), true);
        page.expect("all('.bar.selected').some((it) => it.clientWidth > 8 && isInSight(it))", true);
    }

    let size = |side: &str| page.evaluate(&format!("one('#source').{side}")).as_i64().unwrap();
    let before = [size("offsetHeight"), size("offsetWidth")];
    page.drag("#above-splitter", 0, 100);
    page.tab_to("#beside-splitter");
    page.press("Left Left");
    page.go("refresh");
    let changes = [size("offsetHeight") - before[0], size("offsetWidth") - before[1]];
    assert!((changes[0] + 100).abs() < 3 && (changes[1] - 102).abs() < 3, "{changes:?}");
    page.expect("one('#source').scrollTop > 0 && isInSight(one('#source .file', 'expr.rs'))", true);
}

#[test]
fn it_fits_a_narrow_window() {
    let dir = profiled_expr();
    let Some(page) = open(&dir, " --focus=evaluate --base=out", NARROW) else { return };
    expect_fit(&page);
    page.expect("isInSight(one('.legend span', 'grew'))", true);
    page.click("#beside .tabs button", "Functions");
    page.click("#functions td.name", "product");
    page.expect("isInSight(one('#about h2', 'product')) && isInSight(one('#source .file'))", true);
    page.press(&format!("/ expr.rs:{} Enter", line_with(&expr(), "// FAULT")));
    expect_marked(&page, "// FAULT");
    expect_fit(&page);
}

#[test]
fn a_comparison_names_its_base_and_filter_and_ranks_by_growth() {
    let dir = Scratch::new();
    dir.write("before", flat_profile(&[100, 100, 100, 100, 50, 0]));
    dir.write("out", flat_profile(&[130, 40, 900, 100, 0, 10]));
    let Some(page) = open(&dir, " --base=before --ignore=^f2$", WIDE) else { return };
    page.expect("texts('#scope code')", json!(["out", "before", "--ignore=^f2$"]));
    page.expect("text('.card')", "Instructions280-20.00%");
    let column = |at| format!("texts('#changes td:nth-child({at})')");
    page.expect(&column(1), json!(["f1", "f4gone", "f0", "f5new", "main"]));
    page.click("#changes th button", "Growth");
    page.expect(&column(3), json!(["+30", "+10", "", "-50", "-60"]));

    // Much is inlined into this function, and counts as its own nowhere.
    let dir = profiled_expr();
    let slower = expr().command("rustc --edition 2021 -C opt-level=1 -g $SRC -o $OUT").build();
    profile(&dir, "before", &slower, &[]);
    emul(&dir, "export out -o page.html --base=before");
    let [old, new] = ["before", "out"].map(|file| {
        let report = super::json(&dir, &format!("report {file}"));
        number(&row(&report, "expr::Parser::product")["exclusive"]["Cy"])
    });
    let titles = "all('#beside td[title]').slice(1, 3).map((it) => it.title.replaceAll(',', ''))";
    page.open(&dir, "page.html#search=Parser::product&function=expr::Parser::product");
    page.expect(titles, json!([new.to_string(), format!("{old} → {new}")]));
    page.expect("text('#about .facts span').replaceAll(',', '').split(' ')[1]", new.to_string());
    page.click("#beside .tabs button", "Functions");
    page.expect(&format!("{titles}[0]"), new.to_string());
}

#[test]
fn a_list_that_is_cut_says_so() {
    let dir = Scratch::new();
    dir.write("out", flat_profile(&Vec::from_iter(1..=25_000)));
    let Some(page) = open(&dir, "", WIDE) else { return };
    let whole = "The page has 19,999 of 25,001 functions: the costliest.";
    page.expect("texts('#functions .footer p')", json!(["200 of 19,999 shown. Show more", whole]));
    page.click("#functions button", "Show more");
    page.expect("all('#functions tbody tr').length", 600);
    page.expect("!!one('#flame-panel .toolbar', 'The widest 19,999 of 25,001 bars')", true);
    page.press("/ main Enter");
    page.expect("text('#callees th')", "Callees (25,000)");
    page.expect("texts('#callees .footer p')[1]", "5,002 more are not on the page.");
}

#[test]
fn names_stay_text() {
    let dir = awkward_profile();
    dir.write("<i id=x>", dir.read("out").replace(" 5\n", " 4\n"));
    let Some(page) = open(&dir, "", WIDE) else { return };
    let name = "</script><b id=x>\"a\\\";&amp;]]>\\u{1b}[31m";
    let options = ["export", "out", "-o", "page.html", "--base=<i id=x>", "--ignore=<u id=x>"];
    dir.emul().args(options).succeed();
    page.go("refresh");
    page.click("#changes td.name", "main");
    page.click("#changes td.name", "script");
    page.tab_to("#flame");
    let texts =
        "[text('td.name'), text('.code'), text('#tooltip b'), text('#changes td:nth-child(4)')]";
    page.expect(texts, json!([name, name, name, "+25.00%"]));
    page.expect("texts('#scope code')", json!(["out", "<i id=x>", "--ignore=<u id=x>"]));
    page.expect("document.querySelectorAll('#x').length", 0);
}
