//! `ringmq tune`: checks and tunes the host, and measures its disks.

mod disk;
mod host;
mod scratch;
mod sweep;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq tune check -c broker.conf             what should change, and why
  sudo ringmq tune apply -c broker.conf        until the next boot, or `tune revert`
  ringmq tune disk /var/lib/ringmq             what a sync costs there
  ringmq tune sweep --dir /data --goal 5ms     the best settings for that p99.9")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Compare the host with what a broker wants. It changes nothing, and needs no root
    Check(host::Check),
    /// Make the changes that `check` proposes, and record the old values
    Apply(host::Apply),
    /// Restore the values that `apply` has recorded
    Revert(host::Revert),
    /// Measure the latency and bandwidth of synced writes, in each write mode
    Disk(disk::Args),
    /// Run a scratch broker with many flush and page-cache settings, and print the best
    Sweep(sweep::Args),
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Check(args) => host::check(&args),
        Command::Apply(args) => host::apply(&args),
        Command::Revert(args) => host::revert(&args),
        Command::Disk(args) => disk::run(&args),
        Command::Sweep(args) => sweep::run(&args),
    }
}

/// A progress bar on standard error, if that is a terminal.
fn progress_bar(steps: usize) -> indicatif::ProgressBar {
    let style = indicatif::ProgressStyle::with_template("{bar:30} {eta:>4} left  {wide_msg}");
    indicatif::ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"))
}

fn show_micros(micros: f64) -> String {
    if micros < 1000.0 { format!("{micros:.0} µs") } else { format!("{:.1} ms", micros / 1000.0) }
}
