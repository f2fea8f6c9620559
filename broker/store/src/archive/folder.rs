//! Objects as files under one folder.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;

use super::objects::{Objects, Upload};
use crate::disk::{
    Advice, Disk, DiskFile, FileUse, discard, ensure_folder, names_in, parent_of, publish,
};
use crate::error::StoreError;

pub(crate) struct Folder<D> {
    pub disk: D,
    pub path: PathBuf,
}

fn io_error(error: StoreError) -> io::Error {
    match error {
        StoreError::Io { cause, .. } => cause,
        other => io::Error::other(other),
    }
}

impl<D: Disk> Objects for Folder<D> {
    fn describe(&self, key: &str) -> String {
        format!("{:?}", self.path.join(key))
    }

    fn start_put(&self, key: &str, parts: Vec<Bytes>) -> Upload {
        let (path, len) = (self.path.join(key), parts.iter().map(|it| it.len() as u64).sum());
        let fill = |file: &D::File| {
            let write = |at, part: &Bytes| file.write(part, at).map(|()| at + part.len() as u64);
            parts.iter().try_fold(0, write).map(drop)
        };
        let outcome = ensure_folder(&self.disk, parent_of(&path))
            .and_then(|()| publish(&self.disk, &path, len, FileUse::Other, fill));
        // The page cache is for the log. Small objects are the ones that are soon read again.
        outcome
            .iter()
            .filter(|_| len > 4 << 20)
            .for_each(|file| file.advise(Advice::Evict, 0..len));
        let outcome = outcome.map(drop).map_err(io_error);
        Box::new(|| outcome)
    }

    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let file = self.disk.open(&self.path.join(key), FileUse::Other)?;
        let size = file.size()?;
        let range =
            Some(range.unwrap_or(0..size)).filter(|it| it.start <= it.end && it.end <= size);
        let range = range.ok_or(ErrorKind::UnexpectedEof)?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read(&mut bytes, range.start).map(|()| bytes.into())
    }

    fn size(&self, key: &str) -> io::Result<Option<u64>> {
        match self.disk.open(&self.path.join(key), FileUse::Other) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened?.size().map(Some),
        }
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        keys.iter().try_for_each(|key| discard(&self.disk, &self.path.join(key))).map_err(io_error)
    }

    fn list(&self, folder: &str, after: &str, limit: usize) -> io::Result<Vec<String>> {
        let names = names_in(&self.disk, &self.path.join(folder)).map_err(io_error)?;
        Ok(names.into_iter().filter(|name| name.as_str() > after).take(limit).collect())
    }
}
