//! A table of plain text, written as HTML or as Markdown.

use super::svg::escape;

pub(super) struct Table {
    pub title: &'static str,
    pub head: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

pub(super) fn markdown_text(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        if "\\`*_[]<>|&#~".contains(c) {
            out.push('\\');
        }
        out.push(if c.is_control() { ' ' } else { c });
    }
    out
}

impl Table {
    pub fn html(&self) -> String {
        let mut out = format!("<h2>{}</h2>\n<table><tr>", self.title);
        out.extend(self.head.iter().map(|name| format!("<th>{name}</th>")));
        for row in &self.rows {
            out += "</tr>\n<tr>";
            out.extend(row.iter().map(|cell| format!("<td>{}</td>", escape(cell))));
        }
        out + "</tr></table>\n"
    }

    pub fn markdown(&self) -> String {
        let (head, rule) = (self.head.join(" | "), "---|".repeat(self.head.len()));
        let mut out = format!("## {}\n\n| {head} |\n|{rule}\n", self.title);
        for row in &self.rows {
            let cells: Vec<_> = row.iter().map(|cell| markdown_text(cell)).collect();
            out += &format!("| {} |\n", cells.join(" | "));
        }
        out
    }
}
