//! What loading has to say: warnings and errors, each with its file and line.

use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
struct Remark {
    file: Option<PathBuf>,
    line: Option<usize>,
    text: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{}:{line}: ", file.display()),
            (Some(file), None) => format!("{}: ", file.display()),
            (None, _) => String::new(),
        };
        // Both quote the user's text, which must not drive a terminal or forge a log line.
        for c in place.chars().chain(self.text.chars()) {
            match c {
                '"' | '\'' | '\\' => f.write_char(c)?,
                _ => write!(f, "{}", c.escape_debug())?,
            }
        }
        Ok(())
    }
}

/// Something that does not stop the start. Displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct Warning(Remark);

/// Every reason why the settings cannot be used. Displays as a line for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError(Vec<Remark>);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        for (index, remark) in self.0.iter().take(SHOWN).enumerate() {
            if index > 0 {
                f.write_char('\n')?;
            }
            remark.fmt(f)?;
        }
        if self.0.len() > SHOWN {
            write!(f, "\nand {} more", self.0.len() - SHOWN)?;
        }
        Ok(())
    }
}

impl std::error::Error for ConfigError {}

/// Collects remarks, so that one run shows all that is wrong with a file.
pub(crate) struct Report {
    file: Option<PathBuf>,
    warnings: Vec<Remark>,
    errors: Vec<Remark>,
}

impl Report {
    pub fn new(file: Option<&Path>) -> Self {
        Self { file: file.map(Path::to_owned), warnings: Vec::new(), errors: Vec::new() }
    }

    pub fn warn(&mut self, line: Option<usize>, text: String) {
        let file = self.file.clone();
        self.warnings.push(Remark { file, line, text });
    }

    pub fn error(&mut self, line: Option<usize>, text: String) {
        let file = self.file.clone();
        self.errors.push(Remark { file, line, text });
    }

    /// An error in an option or a variable, for which the file is not to blame.
    pub fn error_outside_file(&mut self, text: String) {
        let (file, line) = (None, None);
        self.errors.push(Remark { file, line, text });
    }

    /// Takes in what was said of another file.
    pub fn absorb(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.errors.extend(other.errors);
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn finish<C>(mut self, config: C) -> Result<crate::Loaded<C>, ConfigError> {
        let in_file_order = |remark: &Remark| remark.line.unwrap_or(usize::MAX);
        if !self.errors.is_empty() {
            self.errors.sort_by_key(in_file_order);
            return Err(ConfigError(self.errors));
        }
        self.warnings.sort_by_key(in_file_order);
        let warnings = self.warnings.into_iter().map(Warning).collect();
        Ok(crate::Loaded { config, warnings, origins: Default::default() })
    }
}

/// The start of a user's text, short enough to quote in a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
