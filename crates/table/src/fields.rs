//! Picking columns out of JSON objects.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use foldhash::fast::RandomState;
use spillfold_error::quoted;
use spillfold_record::block::load;

use crate::json::{MOST_NESTING, Scan, Scanner};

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
            if bytecount::count(name, b'.') >= MOST_NESTING as usize {
                continue;
            }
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
    pub fn pick(
        &self,
        line: &[u8],
        places: &mut [Range<usize>],
        exact: bool,
        habit: &mut Habit,
    ) -> Result<(), String> {
        places.fill(0..0);
        if self.pick_by_habit(line, places, habit) == Some(()) {
            return Ok(());
        }
        places.fill(0..0);
        // Where lines have no habit, learning one from each would only cost time.
        let learns = habit.misses.is_multiple_of(16);
        habit.misses += 1;
        let (mut stranger, mut likely, mut steps, mut done) = (None, 0, Vec::new(), 0);
        Scanner::new(line).line(|scanner, name| {
            habit.names.iter().for_each(|names| names.note(name));
            let field = self.find(name, &mut likely);
            if exact && field.is_none_or(|field| self.0[field].column.is_none()) {
                stranger.get_or_insert_with(|| quoted(name));
            }
            scanner.peek();
            if learns {
                steps.push(Step::new(&line[done..scanner.at], field));
            }
            self.value(scanner, field, places).map(|()| done = scanner.at)
        })?;
        if let Some(name) = stranger {
            return Err(format!(
                "the field {name} is not in the first records, so it has no column; write JSON Lines with --to jsonl"
            ));
        }
        if learns && steps.len() <= MOST_STEPS && line.len() - done <= LONGEST_END {
            (habit.steps, habit.end) = (steps, Some(line[done..].into()));
        }
        Ok(())
    }

    /// Reads a line that differs from the habit only in its values, whose names then need no scanning.
    #[inline(always)]
    fn pick_by_habit(&self, line: &[u8], places: &mut [Range<usize>], habit: &Habit) -> Option<()> {
        let mut scanner = Scanner::inside_object(line);
        for step in &habit.steps {
            step.starts(&line[scanner.at..]).then_some(())?;
            scanner.at += step.text.len();
            self.value(&mut scanner, step.field, places).ok()?;
        }
        line[scanner.at..].iter().eq(habit.end.as_ref()?).then_some(())
    }

    /// Fields mostly come in one order, so the search starts at `likely`.
    #[inline(always)]
    fn find(&self, name: &[u8], likely: &mut usize) -> Option<usize> {
        let is_it = |index: &usize| self.0[*index].name.len() == name.len() && self.0[*index].name == name;
        let index = (*likely..self.0.len()).find(is_it).or_else(|| (0..*likely).find(is_it))?;
        *likely = index + 1;
        Some(index)
    }

    /// Scans the value of a member, which may be one of the fields.
    #[inline(always)]
    fn value(&self, scanner: &mut Scanner<'_>, field: Option<usize>, places: &mut [Range<usize>]) -> Scan {
        let field = field.map(|index| &self.0[index]);
        let place = match field {
            Some(field) if !field.inside.0.is_empty() && scanner.peek() == b'{' => {
                scanner.apart(|scanner| field.inside.descend(scanner, places))?
            }
            _ => scanner.value()?,
        };
        if let Some(column) = field.and_then(|field| field.column) {
            places[column] = place;
        }
        Ok(())
    }

    fn descend(&self, scanner: &mut Scanner<'_>, places: &mut [Range<usize>]) -> Scan<Range<usize>> {
        let (start, mut likely) = (scanner.at, 0);
        scanner.object(|scanner, name| self.value(scanner, self.find(name, &mut likely), places))?;
        Ok(start..scanner.at)
    }
}

/// These keep a habit small, whatever the lines.
const MOST_STEPS: usize = 1000;
const LONGEST_END: usize = 64;

/// What an earlier valid line had between its values. Programs write the same on every line.
#[derive(Default)]
pub(crate) struct Habit {
    steps: Vec<Step>,
    /// What follows the last value, once there is a habit.
    end: Option<Vec<u8>>,
    misses: usize,
    /// Where to note the names of lines that have new ones.
    names: Option<Arc<FieldNames>>,
}

impl Habit {
    pub fn new(names: Option<Arc<FieldNames>>) -> Self {
        Self { names, ..Self::default() }
    }
}

/// The names that the objects of an input have, gathered while it is read and asked about afterwards.
#[derive(Debug, Default)]
pub(crate) struct FieldNames {
    /// With their memory. Names can be data, so they are gathered only up to a limit.
    gathered: RwLock<(Names, usize)>,
    complete: OnceLock<(Names, usize)>,
}

type Names = HashSet<Vec<u8>, RandomState>;

impl FieldNames {
    const MOST_MEMORY: usize = 128 << 10;

    pub fn note(&self, name: &[u8]) {
        let is_new = |(names, memory): &(Names, usize)| *memory <= Self::MOST_MEMORY && !names.contains(name);
        if self.gathered.read().is_ok_and(|gathered| is_new(&gathered))
            && let Ok(mut gathered) = self.gathered.write()
            && is_new(&gathered)
        {
            gathered.1 += name.len() + 64;
            gathered.0.insert(name.into());
        }
    }

    /// Whether any object has `name`, or `None` if there were too many names to keep.
    pub fn contains(&self, name: &[u8]) -> Option<bool> {
        let take = || std::mem::take(&mut *self.gathered.write().unwrap_or_else(PoisonError::into_inner));
        let (names, memory) = self.complete.get_or_init(take);
        (*memory <= Self::MOST_MEMORY).then(|| names.contains(name))
    }
}

impl spillfold_engine::Notes for FieldNames {
    fn all(&self) -> Vec<Vec<u8>> {
        self.gathered.read().map(|gathered| gathered.0.iter().cloned().collect()).unwrap_or_default()
    }

    fn add(&self, name: &[u8]) {
        self.note(name);
    }
}

/// What comes before one value: a brace or a comma, the name and the colon.
struct Step {
    text: Vec<u8>,
    /// Its first 32 bytes, and a mask of as many as there are.
    words: [(u128, u128); 2],
    field: Option<usize>,
}

impl Step {
    fn new(text: &[u8], field: Option<usize>) -> Self {
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .take(16)
                .rev()
                .fold((0, 0), |(word, mask), byte| (word << 8 | u128::from(*byte), mask << 8 | 0xff))
        };
        Self { text: text.into(), words: [word(text), word(text.get(16..).unwrap_or_default())], field }
    }

    #[inline(always)]
    fn starts(&self, rest: &[u8]) -> bool {
        match rest.first_chunk::<32>() {
            Some(start) if self.text.len() <= 32 => {
                let differing = |half: usize| {
                    (u128::from_le_bytes(load(start, 16 * half)) ^ self.words[half].0) & self.words[half].1
                };
                differing(0) | differing(1) == 0
            }
            _ => rest.starts_with(&self.text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_habit_changes_nothing_that_is_read() {
        let (fields, mut rng) =
            (Fields::new(&["b.c", "a", "b"].map(Vec::from)), fastrand::Rng::with_seed(15));
        let usual = br#"{"a": 12, "a name of more than thirty-two bytes":"x", "b":{"c":[null]},"d":"0123456789abcdefghijklmnopq"} "#;
        for _ in 0..5000 {
            let (mut line, mut habit, [mut with, mut without]) =
                (usual.to_vec(), Habit::default(), [(); 2].map(|()| vec![0..0; 3]));
            fields.pick(usual, &mut with, false, &mut habit).unwrap();
            line[rng.usize(..usual.len())] = *rng.choice(b"{}\",:a1 ").unwrap();
            let outcome = fields.pick(&line, &mut with, false, &mut habit);
            assert_eq!(
                (outcome, with),
                (fields.pick(&line, &mut without, false, &mut Habit::default()), without)
            );
        }
    }
}
