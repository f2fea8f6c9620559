//! An S3 bucket as the store's [`Objects`]. Each call blocks its thread, and runs on a few threads of
//! the bucket's own.
//!
//! An object is one PUT of some 16 MiB, far below the limit of 5 GiB, so no multipart upload can be left
//! behind. Listings go by pages and deletions by thousands. A request that is throttled backs off.

mod failure;
mod settings;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{
    BackoffConfig, ClientConfigKey, ObjectStore, ObjectStoreExt, PutPayload, RetryConfig,
};
use ringmq_config::{ArchiveUrl, BrokerConfig};
use ringmq_store::{Bucket, Objects, Upload};
use tokio::runtime::Runtime;
use tokio::sync::watch;

/// With its retries. A consumer waits for a block, and gives its request 30 s.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// For what takes long over a slow link: uploads, whole objects and listings.
const BULK_TIMEOUT: Duration = Duration::from_secs(120);
/// A longer range is no block that a consumer waits for.
const BULK_BYTES: u64 = 4 << 20;
const MAX_THREADS: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {url}: {cause}")]
pub struct OpenError {
    url: String,
    cause: String,
}

pub struct S3 {
    client: AmazonS3,
    url: ArchiveUrl,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    is_closed: watch::Sender<bool>,
}

impl S3 {
    /// `None` without `archiveUrl`. It sends nothing yet.
    pub fn open(config: &BrokerConfig) -> Result<Option<Arc<Self>>, OpenError> {
        let Some(url) = config.archive.url.clone() else { return Ok(None) };
        let failed = |cause: String| OpenError { url: url.to_string(), cause };
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
        let retry = RetryConfig { backoff, max_retries: 4, retry_timeout: BULK_TIMEOUT };
        let timeout = format!("{}s", BULK_TIMEOUT.as_secs());
        let mut builder = settings::from_environment()
            .map_err(failed)?
            .with_bucket_name(&url.bucket)
            .with_retry(retry)
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), timeout);
        if let Some(endpoint) = &config.archive.endpoint {
            builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
        }
        let keys = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        let endpoint = keys.iter().find_map(|key| builder.get_config_value(key));
        // Whoever has written http:// means it, as Amazon's own tools take it. Without TLS, only the
        // signature guards an upload's bytes, and hashing them for that is slow.
        let is_plain = endpoint.as_ref().is_some_and(|it| it.starts_with("http://"));
        let mut builder = builder.with_allow_http(is_plain);
        if !is_plain && std::env::var_os("AWS_UNSIGNED_PAYLOAD").is_none() {
            builder = builder.with_unsigned_payload(true);
        }
        if let Some(why) = endpoint.and_then(|it| ringmq_config::archive_endpoint(&it).err()) {
            return Err(failed(format!("the endpoint in the AWS_ variables is malformed: {why}")));
        }
        let client = builder
            .build()
            .map_err(|error| failed(format!("{error}; check the AWS_ variables")))?;
        let threads = std::thread::available_parallelism().map_or(1, |cpus| cpus.get().div_ceil(4));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime =
            runtime.worker_threads(threads.min(MAX_THREADS)).thread_name("s3").enable_all().build();
        let runtime = Some(runtime.map_err(|error| failed(error.to_string()))?);
        Ok(Some(Arc::new(Self { client, url, runtime, is_closed: watch::Sender::new(false) })))
    }

    pub fn bucket(self: &Arc<Self>, config: &BrokerConfig) -> Bucket {
        let (cluster, broker_name) =
            (config.broker_cluster_name.clone(), config.broker_name.clone());
        Bucket { objects: Arc::clone(self) as _, cluster, broker_name }
    }

    /// Fails every call at once, also those under way.
    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    fn path(&self, key: &str) -> Path {
        Path::from(format!("{}/{key}", self.url.prefix))
    }

    /// Starts a request, and returns what waits for it.
    fn start<T: Send + 'static, R>(
        &self,
        timeout: Duration,
        request: impl FnOnce(AmazonS3) -> R,
    ) -> impl FnOnce() -> io::Result<T> + Send + 'static
    where
        R: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (request, mut is_closed) = (request(self.client.clone()), self.is_closed.subscribe());
        let (sender, outcome) = std::sync::mpsc::sync_channel(1);
        self.runtime.as_ref().expect("it is not being dropped").spawn(async move {
            tokio::select! {
                biased;
                _ = is_closed.wait_for(|&it| it) => {}
                outcome = tokio::time::timeout(timeout, request) => {
                    let outcome = outcome.map_err(|_| failure::timed_out(timeout));
                    let _ = sender.send(outcome.and_then(|it| it.map_err(|error| failure::explain(&error))));
                }
            }
        });
        move || outcome.recv().unwrap_or_else(|_| Err(io::Error::other("the broker is stopping")))
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        // The last owner may be a task of another runtime, which must not wait.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Objects for S3 {
    fn describe(&self, key: &str) -> String {
        format!("{}/{key}", self.url)
    }

    fn start_put(&self, key: &str, parts: Vec<Bytes>) -> Upload {
        let (path, payload) = (self.path(key), PutPayload::from_iter(parts));
        Box::new(
            self.start(BULK_TIMEOUT, |s3| async move { s3.put(&path, payload).await.map(drop) }),
        )
    }

    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let (path, len) = (self.path(key), range.as_ref().map(|it| it.end - it.start));
        let timeout =
            if len.is_some_and(|len| len > BULK_BYTES) { BULK_TIMEOUT } else { READ_TIMEOUT };
        let bytes = self.start(timeout, |s3| async move {
            match range {
                Some(range) => s3.get_range(&path, range).await,
                None => s3.get(&path).await?.bytes().await,
            }
        })()?;
        let is_whole = len.is_none_or(|len| len == bytes.len() as u64);
        if is_whole { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn size(&self, key: &str) -> io::Result<Option<u64>> {
        let path = self.path(key);
        match self.start(READ_TIMEOUT, |s3| async move { s3.head(&path).await })() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?.size)),
        }
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        let paths = Vec::from_iter(keys.iter().map(|key| Ok(self.path(key))));
        self.start(BULK_TIMEOUT, |s3| async move {
            s3.delete_stream(stream::iter(paths).boxed()).try_for_each(|_| async { Ok(()) }).await
        })()
    }

    fn list(&self, folder: &str, after: &str, limit: usize) -> io::Result<Vec<String>> {
        let (prefix, offset) = (self.path(folder), self.path(&format!("{folder}/{after}")));
        let is_from_start = after.is_empty();
        self.start(BULK_TIMEOUT, |s3| async move {
            let listed = match is_from_start {
                true => s3.list(Some(&prefix)),
                false => s3.list_with_offset(Some(&prefix), &offset),
            };
            let names =
                listed.map_ok(|object| object.location.filename().unwrap_or_default().to_owned());
            let mut names: Vec<_> = names.take(limit).try_collect().await?;
            names.sort_unstable();
            Ok(names)
        })()
    }
}
