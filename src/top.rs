//! `ringmq top`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{Clear, ClearType};
use crossterm::{cursor, execute, queue, terminal};
use ringmq_admin::humanize::{count, grouped, span};
use ringmq_admin::{BrokerOverview, Overview};
use ringmq_cluster::perm;
use ringmq_cluster::stats::{BrokerStats, ThreadLoad};
use unicode_width::UnicodeWidthChar;

use crate::print::{escape, say};
use crate::server::stop_signal;
use crate::session::{Common, Session};
use crate::table::{self, bandwidth, or_none, per_second};

const BAR: usize = 10;
const CORES_IN_LINE: usize = 4;
/// How soon a key or a signal is noticed.
const KEY_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Press q to leave. Without a terminal, or with --json, it prints once.
Rates are of the last five seconds. A core's load is the CPU time of its data thread.")]
pub struct Args {
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = ringmq_config::parse::duration)]
    interval: Duration,
    /// How many topics, and how many groups [default: as many as fit, or 10]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// Print once, and exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    common: Common,
}

/// The terminal is as it was once this is dropped.
struct Screen;

impl Screen {
    fn take() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide).map(|()| screen)
    }

    fn draw(&self, lines: &[String]) -> io::Result<()> {
        let ((columns, rows), mut out) = (size(), Vec::new());
        for (row, line) in (0..rows).zip(lines) {
            let mut room = usize::from(columns);
            let fits = |c: &char| {
                room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some()
            };
            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::UntilNewLine))?;
            out.extend(String::from_iter(escape(line.as_bytes()).chars().take_while(fits)).bytes());
        }
        queue!(out, Clear(ClearType::FromCursorDown))?;
        io::stdout().write_all(&out).and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

fn size() -> (u16, u16) {
    terminal::size().ok().filter(|&(columns, rows)| columns > 0 && rows > 0).unwrap_or((120, 40))
}

pub fn run(args: Args) -> Result<()> {
    ensure!(args.interval >= Duration::from_millis(200), "--interval must be at least 200ms");
    args.common.run(async |session| {
        let overview = session.admin.overview(1, args.rows.unwrap_or(10)).await?;
        if args.once || session.json || !io::stdout().is_terminal() || !io::stdin().is_terminal() {
            return session.show(&overview, |it| render(it).iter().try_for_each(|line| say(line)));
        }
        let (stop, screen) = (stop_signal()?, Screen::take()?);
        tokio::select! {
            ended = watch(session, &args, &screen) => ended,
            pressed = quit_key() => pressed,
            () = stop => Ok(()),
        }
    })
}

async fn watch(session: &Session, args: &Args, screen: &Screen) -> Result<()> {
    loop {
        let (next, height) = (Instant::now() + args.interval, usize::from(size().1));
        screen.draw(&match session.admin.overview(1, args.rows.unwrap_or(height)).await {
            Ok(mut overview) => {
                while render(&overview).len() > height
                    && (overview.busiest_topics.len() + overview.slowest_groups.len()) > 2
                {
                    match overview.busiest_topics.len() > overview.slowest_groups.len() {
                        true => drop(overview.busiest_topics.pop()),
                        false => drop(overview.slowest_groups.pop()),
                    }
                }
                render(&overview)
            }
            Err(why) => vec![why.to_string(), "Trying again. Press q to leave.".into()],
        })?;
        tokio::time::sleep_until(next.into()).await;
    }
}

async fn quit_key() -> Result<()> {
    loop {
        while event::poll(Duration::ZERO)? {
            if let Event::Key(key) = event::read()?
                && (matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
                    || key.code == KeyCode::Char('c')
                        && key.modifiers.contains(KeyModifiers::CONTROL))
            {
                return Ok(());
            }
        }
        tokio::time::sleep(KEY_POLL_INTERVAL).await;
    }
}

pub const TITLES: [&str; 10] = [
    "BROKER",
    "ADDRESS",
    "ROLE",
    ">IN/S",
    ">OUT/S",
    ">SEND P99",
    ">DISK",
    ">CLIENTS",
    "VERSION",
    "STATE",
];

fn state(broker: &BrokerOverview) -> String {
    match (&broker.stats, &broker.refusal) {
        (None, _) => or_none(broker.problem.as_ref()),
        (_, Some(why)) => format!("refuses sends: {why}"),
        (Some(stats), _) if !stats.damage.is_empty() => "has damage".into(),
        (Some(stats), _) if !perm::is_writable(stats.permission) => "drained".into(),
        _ => "ok".into(),
    }
}

pub fn row(broker: &BrokerOverview) -> [String; 10] {
    let of = |cell: fn(&BrokerStats) -> String| or_none(broker.stats.as_ref().map(cell));
    [
        broker.name.clone(),
        broker.address.clone(),
        or_none((!broker.is_down).then_some(if broker.is_master { "master" } else { "slave" })),
        of(|it| per_second(it.received.now)),
        of(|it| per_second(it.delivered.now)),
        of(|it| {
            let micros = it.history.last().and_then(|sample| sample.send_p99_micros);
            or_none(micros.map(|micros| format!("{:.2} ms", micros / 1e3)))
        }),
        of(|it| {
            let fullest = it.disks.iter().map(|disk| disk.used_share()).fold(0.0, f64::max);
            format!("{:.0}%", 100.0 * fullest)
        }),
        of(|it| grouped(it.threads.iter().map(|thread| thread.connections as u64).sum())),
        of(|it| it.version.clone()),
        state(broker),
    ]
}

fn render(overview: &Overview) -> Vec<String> {
    let Overview { received, delivered, lag, .. } = *overview;
    let (oldest, dead) = (span(lag.millis), count(overview.dead_letters, "dead letter"));
    let mut lines = vec![format!(
        "in {}/s ({})   out {}/s ({})   lag {} ({oldest})   {dead}",
        per_second(received),
        bandwidth(received),
        per_second(delivered),
        bandwidth(delivered),
        grouped(lag.messages),
    )];
    lines.extend(overview.warnings.iter().map(|warning| format!("warning: {warning}")));
    let mut cores = Vec::new();
    for (broker, stats) in overview.brokers.iter().filter_map(|it| Some((it, it.stats.as_ref()?))) {
        for some in stats.threads.chunks(CORES_IN_LINE) {
            let bar = |it: &ThreadLoad| {
                let filled = "|".repeat(((it.busy * BAR as f64).round() as usize).min(BAR));
                format!("{:>3} [{filled:BAR$}] {:>3.0}% ", it.cpu, it.busy * 100.0)
            };
            cores.push([broker.address.clone(), some.iter().map(bar).collect()]);
        }
    }
    for table in [
        table::lines(TITLES, overview.brokers.iter().map(row)),
        table::lines(["ADDRESS", "CORES"], cores),
        table::lines(crate::topic::TITLES, overview.busiest_topics.iter().map(crate::topic::row)),
        table::lines(crate::group::TITLES, overview.slowest_groups.iter().map(crate::group::row)),
    ] {
        lines.push(String::new());
        lines.extend(table);
    }
    lines
}
