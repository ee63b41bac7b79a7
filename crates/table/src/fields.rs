//! Picking columns out of JSON objects.

use std::ops::Range;

use spillfold_error::quoted;

use crate::json::{Scan, Scanner};

/// The names wanted at one level of an object.
#[derive(Debug, Default)]
pub(crate) struct Fields(Vec<Field>);

#[derive(Debug)]
struct Field {
    name: Vec<u8>,
    column: Option<usize>,
    inside: Fields,
}

impl Fields {
    /// A name with dots is both a field of that name and a path through nested objects.
    pub fn new(columns: &[Vec<u8>]) -> Self {
        let mut fields = Self::default();
        for (column, name) in columns.iter().enumerate() {
            fields.field(name).column = Some(column);
            let mut path = name.split(|byte| *byte == b'.');
            let last = path.next_back().unwrap_or_default();
            path.fold(&mut fields, |level, step| &mut level.field(step).inside)
                .field(last)
                .column
                .get_or_insert(column);
        }
        fields
    }

    fn field(&mut self, name: &[u8]) -> &mut Field {
        let index = self.0.iter().position(|field| field.name == name).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push(Field { name: name.into(), column: None, inside: Self::default() });
        }
        &mut self.0[index]
    }

    /// Checks `line`, and sets the place of each column that it has. If `exact`, it may have no other field.
    #[inline]
    pub fn pick(&self, line: &[u8], places: &mut [Range<usize>], exact: bool) -> Result<(), String> {
        let (mut stranger, mut likely) = (None, 0);
        Scanner::new(line).line(|scanner, name| {
            let column = self.member(scanner, name, places, &mut likely)?;
            if exact && column.is_none() {
                stranger.get_or_insert_with(|| quoted(name));
            }
            Ok(())
        })?;
        stranger.map_or(Ok(()), |name| {
            Err(format!("the field {name} is not in the first records, so it has no column; write JSON Lines with --to jsonl"))
        })
    }

    /// Scans one member's value, and returns its column. Fields mostly come in one order, so the search starts at `likely`.
    #[inline(always)]
    fn member(
        &self,
        scanner: &mut Scanner<'_>,
        name: &[u8],
        places: &mut [Range<usize>],
        likely: &mut usize,
    ) -> Scan<Option<usize>> {
        let is_it = |index: &usize| self.0[*index].name.len() == name.len() && self.0[*index].name == name;
        let Some(index) = (*likely..self.0.len()).find(is_it).or_else(|| (0..*likely).find(is_it)) else {
            return scanner.value().map(|_| None);
        };
        *likely = index + 1;
        let field = &self.0[index];
        let place = if field.inside.0.is_empty() || scanner.peek() != b'{' {
            scanner.value()?
        } else {
            field.inside.descend(scanner, places)?
        };
        if let Some(column) = field.column {
            places[column] = place;
        }
        Ok(field.column)
    }

    fn descend(&self, scanner: &mut Scanner<'_>, places: &mut [Range<usize>]) -> Scan<Range<usize>> {
        let (start, mut likely) = (scanner.at, 0);
        scanner.object(|scanner, name| self.member(scanner, name, places, &mut likely).map(drop))?;
        Ok(start..scanner.at)
    }
}
