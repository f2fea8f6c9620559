//! A name server and a broker with access control, and their users.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringmq_access::{Credentials, Secret};
use ringmq_client::Dialer;
use ringmq_remoting::Decoder;
use ringmq_remoting::access::Signer;
use tempfile::TempDir;

use crate::*;

pub const ROOT: &str = "root";
pub const CLUSTER_SECRET: &str = "secret-of-the-whole-cluster";
pub const FIRST_USER: &str =
    r#"initAuthenticationUser={"username":"root","password":"secret-of-root"}"#;

pub fn secret_of(user: &str) -> String {
    format!("secret-of-{user}")
}

pub fn credentials(user: &str) -> Credentials {
    Credentials::new(user, Secret::new(secret_of(user)))
}

pub fn dialer(user: &str) -> Dialer {
    Dialer { credentials: Some(Arc::new(credentials(user))), tls: None }
}

pub fn signed_with(credentials: &Credentials, request: Command) -> Command {
    let mut bytes = request.to_bytes();
    Signer::default().sign(credentials, &mut bytes, 0);
    Command::from(&Decoder::new().decode(&bytes).unwrap())
}

pub fn by(user: &str, request: Command) -> Command {
    signed_with(&credentials(user), request)
}

/// It appears whole, as a careful editor writes it.
pub fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> PathBuf {
    let draft = path.with_file_name(".draft");
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&draft, contents).unwrap();
    std::fs::set_permissions(&draft, PermissionsExt::from_mode(0o600)).unwrap();
    std::fs::rename(draft, path).unwrap();
    path.into()
}

/// The line that gives a server this cluster secret.
pub fn secret_setting(folder: &TempDir, secret: &str) -> String {
    format!("clusterSecretFile={}", write_private(&folder.path().join(secret), secret).display())
}

/// `words` have spaces between.
pub fn command_as(user: &str, name_server: &str, words: &str) -> std::process::Command {
    let mut command = ringmq(words.split(' '));
    command.env("NAMESRV_ADDR", name_server);
    command.env("RINGMQ_ACCESS_KEY", user).env("RINGMQ_SECRET_KEY", secret_of(user));
    command
}

pub fn heartbeat(id: &str, group: &str, topic: &str) -> Command {
    let subscriptions = json!([{ "topic": topic, "subString": "*", "subVersion": 1 }]);
    let consumers = json!([{ "groupName": group, "subscriptionDataSet": subscriptions }]);
    Command::request(HEART_BEAT)
        .with_body(json!({ "clientID": id, "consumerDataSet": consumers }).to_string())
}

pub fn pull_as(group: &str, topic: &str, offset: u64) -> Command {
    pull(topic, 0, offset).with("consumerGroup", group)
}

pub fn text_of(answer: &Command) -> String {
    String::from_utf8_lossy(&answer.body).into()
}

pub struct Site {
    pub broker: Broker,
    pub name_server: NameServer,
    pub folder: TempDir,
    pub http_port: Port,
    /// Those that a second broker would need too.
    pub shared_settings: String,
}

impl Site {
    /// Both servers have the cluster secret, and [`ROOT`] is the only user.
    pub fn start(settings: &str) -> Self {
        let (folder, http_port) = (scratch(), Port::claim());
        let secret = secret_setting(&folder, CLUSTER_SECRET);
        let audit = folder.path().join("namesrv-audit.log");
        let name_server = NameServer::start(&format!("{secret}\nauditLogFile={}", audit.display()));
        let shared_settings =
            format!("authorizationEnabled=true\n{FIRST_USER}\n{secret}\n{}", name_server.setting());
        let broker = Broker::start(&format!(
            "{shared_settings}\nhttpListenAddress={}\n{settings}",
            http_port.address()
        ));
        eventually("it registers", || !name_server.members("broker-a").is_empty());
        Self { broker, name_server, folder, http_port, shared_settings }
    }

    pub fn wire(&self) -> Wire {
        Wire::to(&self.broker.address())
    }

    pub fn run_as(&self, user: &str, words: &str) -> Process {
        Process::spawn(command_as(user, &self.name_server.address(), words))
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        self.run_as(ROOT, words).succeeds()
    }

    #[track_caller]
    pub fn json_as(&self, user: &str, words: &str) -> Value {
        serde_json::from_str(&self.run_as(user, &format!("{words} --json")).succeeds()).unwrap()
    }

    /// `words` are its name and any options. Each grant is the rest of `acl grant USER`.
    #[track_caller]
    pub fn add_user(&self, words: &str, grants: &[&str]) {
        let name = words.split(' ').next().unwrap();
        let command = command_as(
            ROOT,
            &self.name_server.address(),
            &format!("user create {words} --secret-file -"),
        );
        Process::spawn_with_input(command, secret_of(name).as_bytes()).succeeds();
        grants.iter().for_each(|grant| _ = self.ok(&format!("acl grant {name} {grant}")));
    }

    /// `request` has its path from after `/api/v1`.
    #[track_caller]
    pub fn api_as(&self, user: &str, request: &str, body: &str) -> (u16, String) {
        let request =
            format!("{}\n{}", request.replacen(' ', " /api/v1", 1), basic(user, &secret_of(user)));
        http(&self.http_port.address(), &request, body.as_bytes())
    }

    /// The broker's events, once one of them has `text`.
    #[track_caller]
    pub fn audit_until(&self, text: &str) -> Vec<Value> {
        read_audit(&self.broker.store().join("audit.log"), text)
    }
}

#[track_caller]
pub fn read_audit(path: &Path, text: &str) -> Vec<Value> {
    let read =
        || std::fs::read_to_string(path).ok().filter(|it| it.contains(text) && it.ends_with('\n'));
    let lines = eventually_some("the audit log has it", read);
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn basic(user: &str, secret: &str) -> String {
    use base64::Engine;
    format!(
        "Authorization: Basic {}",
        base64::engine::general_purpose::STANDARD.encode(format!("{user}:{secret}"))
    )
}

/// One field of each of a list's rows.
#[track_caller]
pub fn column(list: &Value, field: &str) -> Value {
    list["rows"].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}
