//! An object store that fails before or after it has acted, and lets an upload land late.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use fastrand::Rng;
use ringmq_store::{Objects, Upload};

#[derive(Default)]
pub struct Server {
    pub rng: Rng,
    pub objects: BTreeMap<String, Bytes>,
    /// One request in this many fails.
    pub error_odds: Option<u32>,
    /// Uploads that have failed for their senders, and arrive all the same.
    pub late: Vec<(String, Bytes)>,
    /// It says that data objects are stored, and drops them.
    pub loses_data: bool,
    pub deleted: u64,
    pub read_bytes: u64,
    pub failures: u64,
}

#[derive(Default)]
pub struct SimBucket(Mutex<Server>);

impl Server {
    fn request(&mut self) -> io::Result<()> {
        let fails = self.error_odds.is_some_and(|odds| self.rng.u32(..odds) == 0);
        self.failures += u64::from(fails);
        if fails { Err(io::Error::other("the server is down")) } else { Ok(()) }
    }

    pub fn land_late_uploads(&mut self) {
        self.objects.extend(std::mem::take(&mut self.late));
    }
}

impl SimBucket {
    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.0.lock().unwrap()
    }
}

impl Objects for SimBucket {
    fn describe(&self, key: &str) -> String {
        format!("sim://{key}")
    }

    fn start_put(&self, key: &str, parts: Vec<Bytes>) -> Upload {
        let (server, object) = (&mut *self.server(), (key.to_owned(), Bytes::from(parts.concat())));
        let is_reused = server.objects.get(key).is_some_and(|known| *known != object.1);
        assert!(!is_reused, "{key} was given other contents");
        let outcome = server.request();
        match if outcome.is_ok() { 0 } else { server.rng.u8(..3) } {
            0 if server.loses_data && key.ends_with(".data") => {}
            0 => server.objects.extend([object]),
            1 => server.late.push(object),
            _ => {}
        }
        Box::new(|| outcome)
    }

    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let server = &mut *self.server();
        server.request()?;
        let object = server.objects.get(key).ok_or(ErrorKind::NotFound)?;
        let range = range.map_or(0..object.len(), |it| it.start as usize..it.end as usize);
        server.read_bytes += range.len() as u64;
        object.get(range).map(|it| object.slice_ref(it)).ok_or(ErrorKind::UnexpectedEof.into())
    }

    fn size(&self, key: &str) -> io::Result<Option<u64>> {
        let server = &mut *self.server();
        server.request().map(|()| server.objects.get(key).map(|it| it.len() as u64))
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        let server = &mut *self.server();
        keys.iter().try_for_each(|key| {
            server.request()?;
            server.deleted += u64::from(server.objects.remove(key).is_some());
            Ok(())
        })
    }

    fn list(&self, folder: &str, after: &str, limit: usize) -> io::Result<Vec<String>> {
        let server = &mut *self.server();
        server.request()?;
        let names =
            server.objects.keys().filter_map(|key| key.strip_prefix(folder)?.strip_prefix('/'));
        Ok(names.filter(|name| *name > after).take(limit).map(String::from).collect())
    }
}
