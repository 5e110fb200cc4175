//! Draws the rows whose target is a multiple of the peer, as SVG.

use crate::report::{PEER, Row, Target, figure, median};

const WIDTH: usize = 800;
const LINE: usize = 24;
const TOP: usize = 40;
/// Where the bars begin, and how long the longest can be.
const LEFT: f64 = 340.0;
const SPAN: f64 = 340.0;
const MET: &str = "#2a7f62";
const MISSED: &str = "#c8553d";

pub fn draw(rows: &[Row]) -> String {
    let bars = rows.iter().filter_map(|row| match (row.target?, row.against.as_ref()?.0.as_str()) {
        (Target::Ratio(target), PEER) if target > 1.0 => Some((row, median(&row.ratios()?), target)),
        _ => None,
    });
    let bars: Vec<_> = bars.collect();
    let decades = bars.iter().map(|(_, ratio, target)| ratio.max(*target).log10().ceil()).fold(1.0, f64::max);
    let (x, bottom) = (|ratio: f64| (LEFT + SPAN * ratio.log10().max(0.0) / decades).round(), TOP + LINE * bars.len());
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="13">"#,
            bottom + 28
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        text(
            12.0,
            24,
            "start",
            "Times as good as kube-apiserver with etcd, on a log scale. The black marks are the targets.",
        ),
    ];
    for times in (0..=decades as i32).map(|decade| 10_f64.powi(decade)) {
        parts.push(format!(r##"<path d="M{} {TOP}V{bottom}" stroke="#ccc"/>"##, x(times)));
        parts.push(text(x(times), bottom + 16, "middle", &times.to_string()));
    }
    for ((row, ratio, target), y) in bars.into_iter().zip((TOP..).step_by(LINE)) {
        let (colour, note) = if row.is_met() == Some(true) { (MET, "") } else { (MISSED, ", missed") };
        parts.extend([
            text(LEFT - 8.0, y + 16, "end", &row.title),
            format!(r#"<rect x="{LEFT}" y="{}" width="{}" height="16" fill="{colour}"/>"#, y + 4, x(ratio) - LEFT),
            format!(r#"<path d="M{} {}v22" stroke="black" stroke-width="2"/>"#, x(target), y + 1),
            text(x(ratio.max(target)) + 8.0, y + 16, "start", &format!("{}{note}", figure(ratio))),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}

fn text(x: f64, y: usize, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
