//! Many runs side by side: as one self-contained HTML page, as Markdown, or as one plot.

mod plots;
mod series;
mod svg;
mod table;
mod targets;
pub(crate) mod trade_offs;

use crate::Report;
use crate::humanize::{grouped, time};
use series::{Measure, Series};
use table::{Table, escape_html, escape_markdown};

const STYLE: &str = ":root{color-scheme:light dark}\
body{font:15px/1.45 system-ui,sans-serif;max-width:1240px;margin:2em auto;padding:0 1em}\
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}\
th,td{padding:.3em .7em;text-align:left;border-bottom:1px solid #8884}\
svg{max-width:100%;height:auto;margin:1em 1em 0 0}";

pub struct Page<'a> {
    series: Vec<Series<'a>>,
    /// The brokers' labels in order of appearance, which gives each its colour.
    labels: Vec<String>,
    scenarios: Vec<String>,
    notes: &'a [String],
}

impl<'a> Page<'a> {
    /// `notes` are paragraphs of plain text.
    pub fn new(reports: &'a [Report], notes: &'a [String]) -> Self {
        let series = series::group(reports);
        let (mut labels, mut scenarios) = (Vec::new(), Vec::new());
        for one in &series {
            for (names, name) in [(&mut labels, &one.label), (&mut scenarios, &one.scenario)] {
                if !names.contains(name) {
                    names.push(name.clone());
                }
            }
        }
        Self { series, labels, scenarios, notes }
    }

    pub fn html(&self) -> String {
        let mut page = format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width\">\
             <title>Broker benchmark</title><style>{STYLE}</style>\n<h1>Broker benchmark</h1>\n"
        );
        page.extend(self.notes.iter().map(|note| format!("<p>{}</p>\n", escape_html(note))));
        page.extend(self.cost_plot());
        page.extend(self.tables().iter().map(Table::html));
        for scenario in &self.scenarios {
            let plots = plots::of_scenario(self, scenario);
            if !plots.is_empty() {
                page += &format!("<h2>{}</h2>\n{}", escape_html(scenario), plots.concat());
            }
        }
        page + "</html>\n"
    }

    pub fn markdown(&self) -> String {
        let notes = self.notes.iter().map(|note| escape_markdown(note) + "\n");
        notes.chain(self.tables().iter().map(Table::markdown)).collect::<Vec<_>>().join("\n")
    }

    /// Bars of messages per broker CPU-second, if any run without a fixed rate measured that.
    pub fn cost_plot(&self) -> Option<String> {
        plots::cost(self)
    }

    fn in_scenario(&self, scenario: &str) -> Vec<&Series<'a>> {
        self.series.iter().filter(|series| series.scenario == scenario).collect()
    }

    fn colour(&self, label: &str) -> plotters::style::RGBColor {
        svg::colour(self.labels.iter().position(|known| known == label).unwrap_or(0))
    }

    fn tables(&self) -> Vec<Table> {
        let all = [targets::table(self), self.results(), self.requests(), self.remarks()];
        all.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    fn rows(&self, cells: impl Fn(&Series<'_>) -> Vec<String>) -> Vec<Vec<String>> {
        let all = self.scenarios.iter().flat_map(|scenario| self.in_scenario(scenario));
        all.map(|series| [vec![series.title(), series.label.clone()], cells(series)].concat())
            .collect()
    }

    fn results(&self) -> Table {
        Table {
            title: "Results: medians, with the lowest and highest",
            head: &[
                "Scenario",
                "Broker",
                "Runs",
                "Messages per CPU-second",
                "Messages per second",
                "Send p99",
                "End-to-end p99.9",
                "Peak anonymous memory",
            ],
            rows: self.rows(|series| {
                vec![
                    series.runs.len().to_string(),
                    series.with_spread(Measure::PER_CPU_SECOND),
                    series.with_spread(Measure::RATE),
                    series.with_spread(Measure::SEND_P99),
                    series.with_spread(Measure::END_TO_END_P99_9),
                    series.shown(Measure::MEMORY),
                ]
            }),
        }
    }

    fn requests(&self) -> Table {
        Table {
            title: "Requests and CPU: medians",
            head: &[
                "Scenario",
                "Broker",
                "Queues",
                "Messages per request",
                "Bytes per request",
                "CPU time after the load",
                "Messages per second of a busy core",
                "Generator busy",
            ],
            rows: self.rows(|series| {
                let percent = |share| format!("{:.0}%", 100.0 * share);
                let measures = [
                    Measure::new(|run| Some(run.queue_count() as f64), grouped),
                    Measure::new(
                        |run| run.work()?.traffic.messages_per_request(),
                        |n| format!("{n:.1}"),
                    ),
                    Measure::new(|run| run.work()?.traffic.bytes_per_request(), grouped),
                    Measure::new(|run| Some(run.broker?.deferred_cpu_seconds * 1e6), time),
                    Measure::new(|run| run.broker?.messages_per_busy_core_second, grouped),
                    Measure::new(|run| Some(run.generator_busy.min(1.0)), percent),
                ];
                measures.map(|measure| series.shown(measure)).into()
            }),
        }
    }

    fn remarks(&self) -> Table {
        let mut rows = self.rows(|series| vec![series.remarks().join("; ")]);
        rows.retain(|row| row.last().is_some_and(|remarks| !remarks.is_empty()));
        Table { title: "Warnings", head: &["Scenario", "Broker", "What happened"], rows }
    }
}
