//! The table that the benchmark prints.

use std::fmt;

/// What a figure has to stay under.
pub enum Goal {
    None,
    AtMost(f64),
    /// This share of the other side's figure.
    Share(f64),
}

#[derive(Default)]
pub struct Table(Vec<[String; 5]>);

impl Table {
    pub fn add(&mut self, what: &str, unit: &str, (ours, peers): (f64, Option<f64>), goal: Goal) {
        let figure = |value: f64| {
            let digits = if value.fract() == 0.0 || value >= 100.0 { 0 } else { 2 };
            format!("{value:.digits$} {unit}").trim_end().to_owned()
        };
        let verdict = |is_met: bool| if is_met { "met" } else { "MISSED" };
        let goal = match (goal, peers) {
            (Goal::AtMost(limit), _) => format!("at most {}: {}", figure(limit), verdict(ours <= limit)),
            (Goal::Share(share), Some(peers)) => {
                format!("ratio at most {share:.2}: {}", verdict(ours <= share * peers))
            }
            _ => String::new(),
        };
        let ratio = peers.map(|peers| format!("{:.2}", ours / peers)).unwrap_or_default();
        let row = [what.to_owned(), figure(ours), peers.map(figure).unwrap_or_default(), ratio, goal];
        eprintln!("  {}", row.join(" | "));
        self.0.push(row);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = ["Measure", "Ours", "Other", "Ratio", "Goal"].map(str::to_owned);
        let width = |column: usize| self.0.iter().chain([&head]).map(|row| row[column].len()).max().unwrap_or(0);
        let rule = std::array::from_fn(|column| "-".repeat(width(column)));
        for row in [&head, &rule].into_iter().chain(&self.0) {
            let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:<0$}", width(column)));
            writeln!(f, "| {} |", cells.collect::<Vec<_>>().join(" | "))?;
        }
        Ok(())
    }
}
