//! Finding a broker's ACL files.

use std::path::{Path, PathBuf};

use ringmq_config::Access;
use tracing::warn;

use crate::Accounts;
use crate::files::{FileError, read_text, warn_unless_private};

const MAX_FILES: usize = 256;
const MAX_DEPTH: usize = 8;

/// The text of a broker's ACL files at one moment.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct AclFiles(Vec<(PathBuf, String)>);

impl AclFiles {
    /// Reads every file, and blocks meanwhile.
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

    /// Parses the files, and logs a warning for what is doubtful.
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
