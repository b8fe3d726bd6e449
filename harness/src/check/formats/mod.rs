//! An outcome in each of the forms that people and CI systems read.

mod bencher;
mod json;
mod junit;
mod markdown;
mod table;
mod wording;

use std::str::FromStr;

use emul_report::text::Terminal;

use super::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Markdown,
    Json,
    Junit,
    Bencher,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "table" => Ok(Self::Table),
            "markdown" => Ok(Self::Markdown),
            "json" => Ok(Self::Json),
            "junit" => Ok(Self::Junit),
            "bencher" => Ok(Self::Bencher),
            _ => Err("the formats are table, markdown, json, junit and bencher"),
        }
    }
}

impl Outcome {
    /// Only a table depends on `terminal`.
    pub fn render(&self, format: Format, terminal: Terminal) -> String {
        match format {
            Format::Table => table::render(self, terminal),
            Format::Markdown => markdown::render(self),
            Format::Json => format!("{:#}\n", json::render(self)),
            Format::Junit => junit::render(self),
            Format::Bencher => format!("{:#}\n", bencher::render(self)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::outcome::BenchOutcome;
    use super::super::runner::Failure;
    use super::*;

    fn hostile(format: Format) -> String {
        let failure =
            Failure { cause: "<b>".to_owned(), stderr: "\x1b[2J```\n]]><b>\0\n".to_owned() };
        let name = "a|<b>\"`@me`".to_owned();
        let benches =
            vec![BenchOutcome { name, failure: Some(failure), ..BenchOutcome::default() }];
        let outcome = Outcome { benches, baseline: "baseline".into(), is_update: false };
        outcome.render(format, Terminal { width: None, has_colour: false })
    }

    #[test]
    fn markdown_fits_a_comment_and_keeps_the_worst() {
        let bench = |number, stderr: &str| BenchOutcome {
            name: format!("bench{number}"),
            failure: Some(Failure { cause: "it failed".to_owned(), stderr: stderr.to_owned() }),
            ..BenchOutcome::default()
        };
        let benches = (0..5000).map(|number| bench(number, &"noise\n".repeat(600))).collect();
        let outcome = Outcome { benches, baseline: "baseline".into(), is_update: false };
        let text = outcome.render(Format::Markdown, Terminal { width: None, has_colour: false });
        assert!(text.len() <= 65_536, "{}", text.len());
        assert!(text.contains("5000 with an error") && text.contains("`bench0`: it failed"));
        assert!(text.contains("more benchmarks are left out"));
    }

    #[test]
    fn text_stays_text() {
        for format in [Format::Table, Format::Markdown, Format::Json, Format::Junit] {
            assert!(!hostile(format).contains(['\x1b', '\0']), "{format:?}");
        }
        let (markdown, junit) = (hostile(Format::Markdown), hostile(Format::Junit));
        assert!(markdown.contains("| `` a\\|<b>\"`@me` `` |"), "{markdown}");
        assert!(markdown.contains("````text\n"), "{markdown}");
        assert!(
            !junit.contains("<b>") && junit.contains("name=\"a|&lt;b&gt;&quot;`@me`\""),
            "{junit}"
        );
    }
}
