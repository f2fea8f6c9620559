//! `ringmq status`: one broker's counters.

use std::io::Write;

use ringmq_client::Broker;

#[derive(clap::Args)]
pub struct Args {
    /// The broker's own address, not a name server's
    #[arg(value_name = "HOST:PORT", default_value = "127.0.0.1:10911")]
    broker: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: crate::credentials::CredentialArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let dialer = args.credentials.dialer()?;
    let counters = runtime.block_on(async {
        Broker::from(dialer.connect(&args.broker).await?).runtime_info().await
    })?;
    let width = counters.keys().map(String::len).max().unwrap_or(0);
    // A broker of any make can answer, so its text is not trusted with the terminal.
    let printable = |text: &str| text.replace(char::is_control, " ");
    let line = |(name, value): (&String, &String)| {
        format!("{:width$}  {}\n", printable(name), printable(value))
    };
    let text = match args.json {
        true => format!("{}\n", serde_json::to_string(&counters)?),
        false => counters.iter().map(line).collect(),
    };
    std::io::stdout().write_all(text.as_bytes()).map_err(crate::print::output_error)
}
