//! A table of plain text, written as HTML or as Markdown.

pub(super) struct Table {
    pub title: &'static str,
    pub head: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

/// Replaces with spaces the characters that XML cannot hold, control characters among them.
pub(super) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

/// Escapes text for an element or a quoted attribute, in HTML and in XML.
pub(super) fn escape_html(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", u32::from(c)),
        _ => c.into(),
    };
    printable(text).chars().map(escape).collect()
}

pub(super) fn escape_markdown(text: &str) -> String {
    let escape = |c: char| if "\\`*_[]<>|&#~".contains(c) { format!("\\{c}") } else { c.into() };
    text.replace(char::is_control, " ").chars().map(escape).collect()
}

impl Table {
    pub fn html(&self) -> String {
        let mut out = format!("<h2>{}</h2>\n<table><tr>", self.title);
        out.extend(self.head.iter().map(|name| format!("<th>{name}</th>")));
        for row in &self.rows {
            out += "</tr>\n<tr>";
            out.extend(row.iter().map(|cell| format!("<td>{}</td>", escape_html(cell))));
        }
        out + "</tr></table>\n"
    }

    pub fn markdown(&self) -> String {
        let (head, rule) = (self.head.join(" | "), "---|".repeat(self.head.len()));
        let mut out = format!("## {}\n\n| {head} |\n|{rule}\n", self.title);
        for row in &self.rows {
            let cells: Vec<_> = row.iter().map(|cell| escape_markdown(cell)).collect();
            out += &format!("| {} |\n", cells.join(" | "));
        }
        out
    }
}
