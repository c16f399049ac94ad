//! Aligned columns. Every cell is escaped, so a name cannot forge a row or move the cursor.

use std::fmt::{self, Display};

use unicode_width::UnicodeWidthStr;

use crate::text::printable;

/// A longer cell pushes the rest of its own row aside, and leaves the other rows as they are.
const WIDEST_COLUMN: usize = 64;

pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Self {
        Self { rows: vec![headings.map(String::from)] }
    }

    pub fn without_headings() -> Self {
        Self { rows: Vec::new() }
    }

    /// An empty cell shows as `-`, so that a script can split the row at spaces.
    pub fn row(&mut self, cells: [&dyn Display; N]) -> &mut Self {
        let cells = cells.map(|cell| printable(cell.to_string()));
        self.rows.push(cells.map(|cell| if cell.is_empty() { "-".into() } else { cell }));
        self
    }
}

impl<const N: usize> Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; N] = std::array::from_fn(|column| {
            self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0).min(WIDEST_COLUMN)
        });
        for row in &self.rows {
            for (cell, width) in row[..N - 1].iter().zip(widths) {
                write!(f, "{cell}{:1$}", "", width.saturating_sub(cell.width()) + 2)?;
            }
            writeln!(f, "{}", row[N - 1])?;
        }
        Ok(())
    }
}

/// A cell for something that may be unknown.
pub fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A cell for a list.
pub fn commas(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// A cell for partition numbers, as in `0-3,7`.
pub fn ranges(numbers: impl IntoIterator<Item = i32>) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    commas(numbers.chunk_by(|a, b| b.abs_diff(*a) == 1).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => commas(run),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let mut table = Table::new(["NAME", "LAG"]);
        table.row([&"中文中", &1]).row([&"a\nb", &""]);
        assert_eq!(table.to_string(), "NAME    LAG\n中文中  1\na\\nb    -\n");
    }

    #[test]
    fn runs_of_partitions_are_shortened() {
        assert_eq!(ranges([7, 0, 1, 2, 3, 9, 10]), "0-3,7,9,10");
    }
}
