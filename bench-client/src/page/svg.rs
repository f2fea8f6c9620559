//! Drawing. There is no background, and every colour reads on white and on black.

const INK: &str = "#78818c";

pub(super) fn colour(index: usize) -> &'static str {
    const COLOURS: [&str; 12] = [
        "#2f81f7", "#e8702a", "#a371f7", "#8b949e", "#2da44e", "#db61a2", "#c9a400", "#1fb5c4",
        "#d1242f", "#96633a", "#8cbf26", "#5a55c8",
    ];
    COLOURS[index % COLOURS.len()]
}

/// For text and for quoted attributes, in HTML and in XML, which has no control characters.
pub(super) fn escape(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        match c {
            '&' | '<' | '>' | '"' | '\'' => out += &format!("&#{};", u32::from(c)),
            _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => out.push(' '),
            _ => out.push(c),
        }
    }
    out
}

pub(super) type Point = (f64, f64);

#[derive(Default)]
pub(super) struct Canvas(String);

impl Canvas {
    /// `anchor` is `start`, `middle` or `end`.
    pub fn text(&mut self, (x, y): Point, anchor: &str, text: &str) {
        let text = escape(text);
        self.0 += &format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#);
    }

    pub fn heading(&mut self, (x, y): Point, text: &str) {
        let text = escape(text);
        self.0 += &format!(r#"<text x="{x:.1}" y="{y:.1}" font-weight="bold">{text}</text>"#);
    }

    pub fn bar(&mut self, (x, y): Point, (width, height): Point, colour: &str) {
        self.0 += &format!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height}" rx="2" fill="{colour}"/>"#
        );
    }

    fn line(&mut self, points: &[Point], colour: &str, width: f64) {
        let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let points = points.join(" ");
        self.0 += &format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#
        );
    }

    pub fn finish(self, (width, height): Point, title: &str) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" width=\"{width}\" \
             height=\"{height}\" viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" \
             font-size=\"13\" fill=\"{INK}\"><title>{}</title>{}</svg>\n",
            escape(title),
            self.0
        )
    }
}

/// Runs from its first tick to its last.
pub(super) struct Axis {
    pub ticks: Vec<(f64, String)>,
    pub logarithmic: bool,
}

impl Axis {
    pub fn from_zero(values: impl Iterator<Item = f64>, show: impl Fn(f64) -> String) -> Self {
        let top = values.fold(1.0, f64::max);
        let decade = 10f64.powf((top / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * decade);
        let step = steps.into_iter().find(|step| top / step <= 5.0).unwrap_or(10.0 * decade);
        let ticks = (0..=(top / step).ceil() as u8).map(|n| f64::from(n) * step);
        Self { ticks: ticks.map(|at| (at, show(at))).collect(), logarithmic: false }
    }

    pub fn of_micros(values: impl Iterator<Item = f64>) -> Self {
        let decades: Vec<_> = values.map(|value| value.clamp(1.0, 1e11).log10()).collect();
        let low = decades.iter().copied().fold(11.0, f64::min).floor() as i32;
        let high = decades.iter().copied().fold(0.0, f64::max).ceil() as i32;
        let name = |n: i32| {
            let unit = (n / 3).min(2);
            format!("{} {}", 10f64.powi(n - 3 * unit), ["µs", "ms", "s"][unit as usize])
        };
        let ticks = (low..=high.max(low + 1)).map(|n| (10f64.powi(n), name(n)));
        Self { ticks: ticks.collect(), logarithmic: true }
    }

    fn share(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.logarithmic { value.max(1e-9).ln() } else { value };
        let (low, high) = (scale(self.ticks[0].0), scale(self.ticks[self.ticks.len() - 1].0));
        ((scale(value) - low) / (high - low)).clamp(0.0, 1.0)
    }
}

pub(super) struct Line {
    pub name: String,
    pub colour: &'static str,
    pub points: Vec<Point>,
}

pub(super) fn chart(title: &str, lines: &[Line], x: &Axis, y: &Axis) -> String {
    const MAX_MARKED_POINTS: usize = 20;
    let (left, right, top, bottom) = (76.0, 550.0, 36.0, 260.0);
    let across = |value| left + x.share(value) * (right - left);
    let up = |value| bottom - y.share(value) * (bottom - top);
    let mut canvas = Canvas::default();
    canvas.heading((8.0, 18.0), title);
    for (value, name) in &x.ticks {
        canvas.line(&[(across(*value), top), (across(*value), bottom)], INK, 0.3);
        canvas.text((across(*value), bottom + 18.0), "middle", name);
    }
    for (value, name) in &y.ticks {
        canvas.line(&[(left, up(*value)), (right, up(*value))], INK, 0.3);
        canvas.text((left - 6.0, up(*value) + 4.0), "end", name);
    }
    let mut legend = bottom + 24.0;
    for line in lines {
        let points: Vec<_> = line.points.iter().map(|&(x, y)| (across(x), up(y))).collect();
        canvas.line(&points, line.colour, 2.0);
        if points.len() <= MAX_MARKED_POINTS {
            points
                .iter()
                .for_each(|(x, y)| canvas.bar((x - 4.0, y - 4.0), (8.0, 8.0), line.colour));
        }
        legend += 18.0;
        canvas.bar((left, legend - 10.0), (11.0, 11.0), line.colour);
        canvas.text((left + 18.0, legend), "start", &line.name);
    }
    canvas.finish(chart_size(lines.len()), title)
}

pub(super) fn chart_size(lines: usize) -> Point {
    (590.0, 294.0 + 18.0 * lines as f64)
}
