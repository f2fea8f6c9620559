//! MinIO on loopback, with one bucket.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{Port, Process, eventually, files_in, scratch, skip};

const BUCKET: &str = "history";

pub struct S3Server {
    pub process: Process,
    port: Port,
    folder: TempDir,
}

impl S3Server {
    pub const KEY_ID: &str = "AKIATESTKEYID";
    pub const SECRET: &str = "the-secret-of-the-tests";

    /// `None`, after saying so, if `minio` is not installed.
    pub fn start() -> Option<Self> {
        if Command::new("minio").arg("--version").output().is_err() {
            skip("it needs `minio` on the PATH, as conda-forge's minio-server has it");
            return None;
        }
        let (port, folder) = (Port::claim(), scratch());
        let server = Self { process: launch(&port, &folder), port, folder };
        eventually("the bucket is made", || server.request("PUT", "", "").is_some());
        Some(server)
    }

    /// After its process has been ended.
    pub fn boot(&mut self) {
        self.process = launch(&self.port, &self.folder);
        eventually("the S3 server answers", || self.request("GET", "", "").is_some());
    }

    pub fn settings(&self) -> String {
        format!("archiveUrl=s3://{BUCKET}/prod\narchiveEndpoint=http://{}", self.port.address())
    }

    pub fn env() -> BTreeMap<String, String> {
        let env = [
            ("AWS_ACCESS_KEY_ID", Self::KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET),
            ("AWS_REGION", "us-east-1"),
        ];
        env.map(|(name, value)| (name.into(), value.into())).into()
    }

    /// The keys that end so, in order. MinIO keeps each object as a folder.
    pub fn keys(&self, ending: &str) -> Vec<String> {
        let bucket = self.folder.path().join("data").join(BUCKET);
        let objects = files_in(&bucket).into_iter().filter(|it| it.ends_with("xl.meta"));
        let keys = objects
            .filter_map(|it| Some(it.parent()?.strip_prefix(&bucket).ok()?.to_str()?.to_owned()));
        keys.filter(|key| key.ends_with(ending)).collect()
    }

    /// The answer's body, if it is a success.
    pub fn request(&self, method: &str, key: &str, body: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        let file = self.folder.path().join("body");
        std::fs::write(&file, body).expect("write the body");
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"])
            .args(["--user", &format!("{}:{}", Self::KEY_ID, Self::SECRET), "-X", method])
            .args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--data-binary"])
            .arg(format!("@{}", file.display()))
            .args(["-H", "content-type: application/octet-stream"])
            .arg(format!("http://{}/{BUCKET}/{key}", self.port.address()));
        let output = curl.output().expect("run curl");
        output.status.success().then_some(output.stdout)
    }
}

fn launch(port: &Port, folder: &TempDir) -> Process {
    let mut command = Command::new("setpriv");
    command
        .args(["--pdeathsig", "KILL", "minio", "server", "--quiet", "--address", &port.address()])
        .arg(folder.path().join("data"))
        .env("HOME", folder.path())
        .envs([("MINIO_ROOT_USER", S3Server::KEY_ID), ("MINIO_ROOT_PASSWORD", S3Server::SECRET)])
        .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")])
        .stdin(Stdio::null());
    Process::spawn(command)
}
