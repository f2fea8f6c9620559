//! `export`, `diff` and `apply`, under `ringmq topic`, `group` and `cluster`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ringmq_admin::humanize::count;
use ringmq_admin::{Kinds, Manifest};

use crate::print::{escape_json, output_error, say};
use crate::session::{ConfirmArgs, Session};

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the settings as JSON, for `diff` and `apply`
    Export,
    /// Compare an exported file with the cluster. The exit status is 1 if they differ
    Diff {
        /// The exported file, or - for standard input
        file: PathBuf,
    },
    /// Create and change topics or groups to match an exported file. It deletes nothing
    Apply {
        /// The exported file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
}

fn read(path: &Path) -> Result<Manifest> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(MAX_FILE_BYTES).read_to_end(&mut bytes),
        _ => std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {path:?}"))?;
    // PowerShell's `>` writes UTF-16, and Notepad a byte order mark.
    serde_json::from_str(&ringmq_config::decode_text(&bytes))
        .with_context(|| format!("{path:?} is not as `export` writes it"))
}

pub async fn run(session: &Session, command: Command, kinds: Kinds) -> Result<()> {
    use std::io::Write;
    match command {
        Command::Export => {
            let text = serde_json::to_string_pretty(&session.admin.export(kinds).await?)?;
            let lines = Vec::from_iter(text.lines().map(escape_json));
            writeln!(std::io::stdout(), "{}", lines.join("\n")).map_err(output_error)
        }
        Command::Diff { file } => {
            let plan = session.admin.plan_manifest(&read(&file)?, kinds).await?;
            let differences =
                plan.steps.len() as u64 + plan.counts.get("not_in_file").unwrap_or(&0);
            let shown = session.show(&plan, |plan| {
                plan.steps.iter().chain(&plan.cautions).try_for_each(|it| say(it))
            });
            ensure!(
                differences == 0,
                "the cluster and {file:?} have {}",
                count(differences, "difference")
            );
            shown
        }
        Command::Apply { file, confirm } => {
            let manifest = read(&file)?;
            let plan = async || session.admin.plan_manifest(&manifest, kinds).await;
            session.execute(plan, confirm).await.map(drop)
        }
    }
}
