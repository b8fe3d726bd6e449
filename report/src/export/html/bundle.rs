//! Joins the page's markup, style and modules into one file.
//!
//! The modules are standard ones, so that TypeScript can check them, but a page on its own cannot
//! import. So each becomes a block of one script that hands out what it exports. Exported names must
//! therefore differ, and an import cannot rename.

use super::escape_markup;

const TEMPLATE: &str = include_str!("../page/page.html");
const STYLE: &str = include_str!("../page/page.css");

macro_rules! modules {
    ($($folder:literal: $($name:literal)*;)*) => {
        &[$($(include_str!(concat!("../page/", $folder, "/", $name, ".js")),)*)*]
    };
}

/// Each comes after those that it imports.
const MODULES: &[&str] = modules! {
    "base": "dom" "numbers" "address" "keys" "preferences";
    "widgets": "cells" "controls" "splitter" "table" "tooltip" "plot";
    "widgets": "time_range" "timeline_canvas" "timeline";
    "profile": "data" "costs" "names" "places" "stacks" "selection" "search";
    "views": "header" "source" "detail" "changes" "functions" "flame" "sites";
    "views": "findings" "lanes" "scaling" "threads" "matrix" "ranks" "roofline" "loops" "heap";
    ".": "start";
};

pub(super) fn page(title: &str, json: &str) -> String {
    // Inside a script element, nothing but `<` can end the data early.
    let data = json.replace('<', "\\u003c");
    let script: String = MODULES.iter().map(|module| block(module)).collect();
    let values = [&escape_markup(title), STYLE, &data, &script, ""];
    TEMPLATE.split("@@").zip(values).flat_map(|(text, value)| [text, value]).collect()
}

fn block(module: &str) -> String {
    let (mut body, mut exports, mut is_import) = (String::new(), Vec::new(), false);
    for line in module.split_inclusive('\n') {
        if is_import || line.starts_with("import ") {
            is_import = !line.trim_end().ends_with(';');
        } else if let Some(declaration) = line.strip_prefix("export ") {
            exports.extend(declaration.split([' ', '(']).nth(1));
            body += declaration;
        } else {
            body += line;
        }
    }
    let exports = exports.join(", ");
    format!("const {{ {exports} }} = (() => {{\n{body}return {{ {exports} }};\n}})();\n")
}
