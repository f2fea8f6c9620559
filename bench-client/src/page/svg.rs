//! Charts as SVG. There is no background, and every colour reads on white and on black.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::table::{escape_html, printable};

pub(super) type Point = (f64, f64);
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type DrawError = DrawingAreaErrorKind<std::io::Error>;
type Drawn = Result<(), DrawError>;

/// The height of a bar, or of a line in a legend.
pub(super) const ROW: u32 = 20;
const INK: RGBColor = RGBColor(0x78, 0x81, 0x8c);

pub(super) fn colour(index: usize) -> RGBColor {
    const COLOURS: [u32; 12] = [
        0x2f81f7, 0xe8702a, 0xa371f7, 0x8b949e, 0x2da44e, 0xdb61a2, 0xc9a400, 0x1fb5c4, 0xd1242f,
        0x96633a, 0x8cbf26, 0x5a55c8,
    ];
    let [_, red, green, blue] = COLOURS[index % COLOURS.len()].to_be_bytes();
    RGBColor(red, green, blue)
}

fn font(style: FontStyle) -> TextStyle<'static> {
    ("sans-serif", 16, style).into_font().color(&INK)
}

fn label<At>(text: &str, at: At, anchor: HPos) -> Text<'static, At, String> {
    Text::new(printable(text), at, font(FontStyle::Normal).pos(Pos::new(anchor, VPos::Center)))
}

/// Draws a heading, and returns the area below it.
pub(super) fn heading<'a>(area: &Area<'a>, text: &str) -> Result<Area<'a>, DrawError> {
    area.draw_text(&printable(text), &font(FontStyle::Bold), (8, 8))?;
    Ok(area.margin(ROW + 8, 0, 0, 0))
}

/// One image. `title` is what a screen reader says for it.
pub(super) fn render(title: &str, size: (u32, u32), draw: impl Fn(&Area<'_>) -> Drawn) -> String {
    let mut svg = String::new();
    draw(&SVGBackend::with_string(&mut svg, size).into_drawing_area()).expect("it does no I/O");
    // A label then has the same bytes in a plot as in the page's tables.
    for (entity, plain) in [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&amp;", "&")] {
        svg = svg.replace(entity, &escape_html(plain));
    }
    svg.replacen('>', &format!(" role=\"img\"><title>{}</title>", escape_html(title)), 1)
}

/// Labelled bars, one to a [`ROW`], on a scale of their own that starts at zero.
pub(super) fn bars(area: &Area<'_>, bars: &[Bar<'_>], show: fn(f64) -> String) -> Drawn {
    let longest = bars.iter().map(|bar| bar.value).fold(1.0, f64::max);
    let rows = area.clone().shrink((0, 0), (area.dim_in_pixel().0, ROW * bars.len() as u32));
    // The longest bar ends at 1. The labels lie to the left of 0.
    let chart = ChartBuilder::on(&rows).build_cartesian_2d(-0.4..1.45, bars.len() as f64..0.0)?;
    let plot = chart.plotting_area();
    for (row, Bar { name, colour, value }) in (0..).map(f64::from).zip(bars) {
        let end = (value / longest).max(0.005);
        plot.draw(&label(name, (-0.03, row + 0.5), HPos::Right))?;
        plot.draw(&Rectangle::new([(0.0, row + 0.15), (end, row + 0.9)], colour.filled()))?;
        plot.draw(&label(&show(*value), (end + 0.03, row + 0.5), HPos::Left))?;
    }
    Ok(())
}

pub(super) struct Bar<'a> {
    pub name: &'a str,
    pub colour: RGBColor,
    pub value: f64,
}

pub(super) struct Line {
    pub name: String,
    pub colour: RGBColor,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy)]
pub(super) enum Axis {
    /// Linear, with the function that labels a tick.
    FromZero(fn(f64) -> String),
    /// Microseconds, logarithmic over whole decades.
    Micros,
    /// A percentile as its number of nines: 2 is 99%.
    Nines,
}

impl Axis {
    /// Where a value lies on the axis. The bounds keep any report's numbers within reach.
    fn position(self, value: f64) -> f64 {
        match self {
            Self::Micros => value.clamp(1.0, 1e11).log10(),
            _ => value.clamp(0.0, 1e15),
        }
    }

    /// The range that holds these values, and the most ticks for it.
    fn span(self, values: impl Iterator<Item = f64>) -> (std::ops::Range<f64>, usize) {
        let positions = values.map(|value| self.position(value));
        let (low, high) = positions.fold((11f64, 1f64), |(a, b), at| (a.min(at), b.max(at)));
        match self {
            Self::FromZero(_) => (0.0..1.05 * high, 6),
            Self::Micros => {
                let (low, high) = (low.floor().min(high.ceil() - 1.0), high.ceil());
                (low..high, (high - low) as usize + 1)
            }
            Self::Nines => (0.0..5.0, 6),
        }
    }

    fn tick_label(self, position: f64) -> String {
        let whole = position.round() as usize;
        match self {
            Self::FromZero(show) => show(position),
            Self::Micros => {
                let unit = (whole / 3).min(2);
                format!("{} {}", 10u64.pow((whole - 3 * unit) as u32), ["µs", "ms", "s"][unit])
            }
            Self::Nines => ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%"][whole].into(),
        }
    }
}

pub(super) fn chart_size(lines: usize) -> (u32, u32) {
    (590, 294 + ROW * lines as u32)
}

/// Lines on a grid, with their legend below it, in an area of [`chart_size`].
pub(super) fn chart(area: &Area<'_>, title: &str, lines: &[Line], (x, y): (Axis, Axis)) -> Drawn {
    const MAX_MARKED_POINTS: usize = 20;
    let points = || lines.iter().flat_map(|line| &line.points);
    let (x_range, x_ticks) = x.span(points().map(|point| point.0));
    let (y_range, y_ticks) = y.span(points().map(|point| point.1));
    let (grid, legend) = heading(area, title)?.split_vertically(260);
    let mut chart = (ChartBuilder::on(&grid).margin_top(8).margin_right(40))
        .x_label_area_size(28)
        .y_label_area_size(84)
        .build_cartesian_2d(x_range, y_range)?;
    (chart.configure_mesh().x_labels(x_ticks).y_labels(y_ticks).max_light_lines(0))
        .x_label_formatter(&|at| x.tick_label(*at))
        .y_label_formatter(&|at| y.tick_label(*at))
        .label_style(font(FontStyle::Normal))
        .bold_line_style(INK.mix(0.3))
        .axis_style(INK.mix(0.3))
        .draw()?;
    for (row, Line { name, colour, points }) in (0..).step_by(ROW as usize).zip(lines) {
        let marker = if points.len() <= MAX_MARKED_POINTS { 4 } else { 0 };
        let (style, at) = (colour.filled().stroke_width(2), points.iter());
        let at = at.map(|point| (x.position(point.0), y.position(point.1)));
        chart.draw_series(LineSeries::new(at, style).point_size(marker))?;
        legend.draw(&Rectangle::new([(84, row + 4), (95, row + 15)], style))?;
        legend.draw(&label(name, (102, row + 10), HPos::Left))?;
    }
    Ok(())
}
