//! `ringmq doctor`.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringmq_admin::humanize::count;
use ringmq_admin::{Diagnosis, Severity};

use crate::print::say;
use crate::session::Common;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The exit status is 1 if it finds an error. Addresses are tried from this machine, so run it where \
the clients are.

Examples:
  ringmq doctor
  ringmq doctor Orders          why nothing arrives there")]
pub struct Args {
    /// Look at this topic and its groups, rather than at all
    topic: Option<String>,
    /// A group is stuck after so long without progress
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = ringmq_config::parse::duration)]
    stuck_after: Duration,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> Result<()> {
    args.common.run(async |session| {
        let diagnosis = session.admin.doctor(args.topic.as_deref(), args.stuck_after).await?;
        let shown = session.show(&diagnosis, show);
        let errors = diagnosis.findings.iter().filter(|it| it.severity == Severity::Error).count();
        ensure!(errors == 0, "found {}", count(errors as u64, "error"));
        shown
    })
}

fn show(Diagnosis { findings, checked }: &Diagnosis) -> Result<()> {
    for finding in findings {
        let label = match finding.severity {
            Severity::Error => "ERROR",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        say(&format!("{label:8} {}", finding.problem))?;
        say(&format!("{:8} {}", "", finding.remedy))?;
    }
    let verdict = if findings.is_empty() { ", and found nothing wrong" } else { "" };
    say(&format!("Checked {}{verdict}.", checked.join(", ")))
}
