//! Finding and reading the files that hold secrets.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ringmq_config::Access;
use tracing::warn;

use crate::Accounts;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 256;
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {why}", path.display())]
pub struct FileError {
    path: PathBuf,
    why: String,
}

impl FileError {
    pub(crate) fn new(path: &Path, why: impl ToString) -> Self {
        Self { path: path.into(), why: why.to_string() }
    }
}

/// UTF-8, or with a byte order mark UTF-16, as Windows saves it.
pub(crate) fn read_text(path: &Path) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| FileError::new(path, format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(FileError::new(path, "it is larger than 4 MiB; check the path"));
    }
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit)))
    };
    Ok(match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => wide(rest, u16::from_be_bytes),
        // Comments are often in a local encoding.
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8_lossy(rest).into(),
    })
}

pub(crate) fn is_private(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.permissions().mode() & 0o006 == 0)
}

pub fn warn_unless_private(path: &Path) {
    if !is_private(path) {
        warn!(
            "{} holds secrets, and anyone here can read it; run `chmod o=` on it",
            path.display()
        );
    }
}

/// The text of a broker's ACL files at one moment.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct AclFiles(Vec<(PathBuf, String)>);

impl AclFiles {
    /// It blocks.
    pub fn read(access: &Access) -> Result<Self, FileError> {
        let mut paths = Vec::new();
        match (&access.acl_file, &access.rocketmq_home) {
            _ if !access.reads_files() => {}
            (Some(file), _) => paths.push(file.clone()),
            (None, home) => {
                let conf = home.clone().unwrap_or_default().join("conf");
                list(&conf.join("acl"), MAX_DEPTH, &mut paths)?;
                paths.sort();
                let main = conf.join("plain_acl.yml");
                if paths.is_empty() || main.symlink_metadata().is_ok() {
                    paths.push(main);
                }
            }
        }
        let read = |path: PathBuf| read_text(&path).map(|text| (path, text));
        paths.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    /// It logs what is doubtful.
    pub fn accounts(&self) -> Result<Accounts, FileError> {
        let mut accounts = Accounts::default();
        for (path, text) in &self.0 {
            let warnings = accounts.add(path, text).map_err(|why| FileError::new(path, why))?;
            warnings.iter().for_each(|warning| warn!("{}: {warning}", path.display()));
            warn_unless_private(path);
        }
        match self.0.first() {
            Some((path, _)) if accounts.is_empty() => {
                Err(FileError::new(path, "it has no accounts; list some under `accounts:`"))
            }
            _ => Ok(accounts),
        }
    }
}

fn list(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), FileError> {
    let unreadable = |error| FileError::new(folder, format!("cannot list it: {error}"));
    let entries = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(unreadable)?,
    };
    for entry in entries {
        let path = entry.map_err(unreadable)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // Editors and Kubernetes keep second copies under names that begin with a dot.
        if name.starts_with('.') || name == "tools.yml" {
            continue;
        } else if path.is_dir() && depth > 0 {
            list(&path, depth - 1, found)?;
        } else if name.ends_with(".yml") || name.ends_with(".yaml") {
            found.push(path);
        }
        if found.len() > MAX_FILES {
            return Err(FileError::new(
                folder,
                format!("it has over {MAX_FILES} files; merge some"),
            ));
        }
    }
    Ok(())
}
