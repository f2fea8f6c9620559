//! `ringmq manual`: man pages and shell completions, made from the help.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap_complete::Shell;

use crate::print::output_error;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq manual pages ~/.local/share/man/man1
  source <(ringmq manual completions bash)")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a man page for each command into a folder
    Pages { dir: PathBuf },
    /// Print the completions for a shell
    Completions { shell: Shell },
}

pub fn run(args: Args, mut ringmq: clap::Command) -> anyhow::Result<()> {
    match args.command {
        Command::Pages { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(ringmq, &dir))
            .with_context(|| format!("cannot write the pages into {dir:?}")),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut ringmq, "ringmq", &mut script);
            std::io::stdout().write_all(&script).map_err(output_error)
        }
    }
}
