//! Hadoop's XML configuration files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use spillfold_engine::Config;
use spillfold_error::{Error, Result, Size, TaskResult};

use crate::local_path;

/// The limits on all of a job's files together, however they include one another.
const MOST_BYTES: u64 = 2 << 20;
const MOST_FILES: usize = 256;
/// How deep elements may nest, counted through includes.
const DEEPEST: usize = 32;

/// Configuration from files. A later value replaces an earlier one, unless that was `final`.
#[derive(Default)]
pub(crate) struct Resources {
    pub config: Config,
    /// The current names of the final properties.
    finals: BTreeSet<String>,
    bytes: u64,
    files: usize,
}

/// An element with its text and children. Names are without their namespace prefix.
#[derive(Default)]
struct Element {
    name: String,
    line: usize,
    attributes: Vec<(String, String)>,
    text: String,
    children: Vec<Element>,
}

impl Element {
    fn new(tag: &BytesStart<'_>, line: usize) -> TaskResult<Self> {
        let mut element = Self { name: tag.local_name().into_inner().into(), line, ..Self::default() };
        for attribute in tag.attributes() {
            let attribute = attribute?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
            element.attributes.push((attribute.key.0.into(), value.into()));
        }
        Ok(element)
    }

    /// The text of the child with this name, or else the attribute.
    fn field(&self, name: &str) -> Option<&str> {
        let child = self.children.iter().rfind(|child| child.name == name).map(|child| &*child.text);
        child.or(self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| &**value))
    }
}

fn malformed(path: &Path, line: usize, cause: impl std::fmt::Display) -> Error {
    Error::BadInput { path: path.into(), cause: format!("line {line}: {cause}") }
}

impl Resources {
    /// Adds the properties of a file.
    pub fn load(&mut self, path: &Path) -> Result<()> {
        self.load_at(path, 0)
    }

    fn load_at(&mut self, path: &Path, depth: usize) -> Result<()> {
        let mut text = Vec::new();
        let file = File::open(path).map_err(Error::io("read the configuration", path))?;
        file.take(MOST_BYTES + 1 - self.bytes).read_to_end(&mut text).map_err(Error::io("read", path))?;
        (self.bytes, self.files) = (self.bytes + text.len() as u64, self.files + 1);
        if self.bytes > MOST_BYTES || self.files > MOST_FILES {
            let cause = format!(
                "configuration is limited to {} in {MOST_FILES} files; check the path and the includes",
                Size(MOST_BYTES)
            );
            return Err(Error::BadInput { path: path.into(), cause });
        }
        let text = str::from_utf8(&text).map_err(|error| {
            let line = 1 + memchr::memchr_iter(b'\n', &text[..error.valid_up_to()]).count();
            malformed(path, line, "it is not UTF-8; convert the file")
        })?;
        self.walk(text, path, depth)
    }

    /// Applies each property and include as it closes, so that no tree of the whole file is held.
    fn walk(&mut self, text: &str, path: &Path, depth: usize) -> Result<()> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let (mut open, mut line, mut counted, mut had_root) = (Vec::<Element>::new(), 1, 0, false);
        loop {
            let event = reader.read_event();
            let at = (reader.buffer_position() as usize).clamp(counted, text.len());
            line += memchr::memchr_iter(b'\n', &text.as_bytes()[counted..at]).count();
            counted = at;
            let refuse = |cause: &str| malformed(path, line, cause);
            let content = match event.map_err(|cause| refuse(&format!("{cause}; correct the XML")))? {
                Event::Start(tag) => {
                    let element = Element::new(&tag, line).map_err(|cause| malformed(path, line, cause))?;
                    if depth + open.len() >= DEEPEST {
                        return Err(refuse(&format!(
                            "elements and includes nest more than {DEEPEST} deep; check for a loop"
                        )));
                    }
                    if depth + open.len() == 0 && element.name != "configuration" {
                        return Err(refuse("the outermost element must be <configuration>"));
                    }
                    had_root = true;
                    open.push(element);
                    continue;
                }
                Event::End(_) => {
                    let element = open.pop().expect("the reader matches ends with starts");
                    match open.last_mut().filter(|parent| parent.name != "configuration") {
                        Some(parent) => parent.children.push(element),
                        None => self.apply(&element, path, depth + open.len())?,
                    }
                    continue;
                }
                Event::Text(text) => text.xml10_content(),
                Event::CData(text) => text.xml10_content(),
                Event::GeneralRef(name) => match name.resolve_char_ref() {
                    Ok(Some(character)) => character.to_string().into(),
                    _ => resolve_predefined_entity(&name).map(Into::into).ok_or_else(|| {
                        refuse(&format!(
                            "the entity &{}; is not one of XML's own; write out its text",
                            &*name
                        ))
                    })?,
                },
                Event::Eof if had_root && open.is_empty() => return Ok(()),
                Event::Eof => return Err(refuse("it ends before </configuration>; complete the file")),
                _ => continue,
            };
            if let Some(element) = open.last_mut() {
                element.text.push_str(&content);
            }
        }
    }

    fn apply(&mut self, element: &Element, path: &Path, depth: usize) -> Result<()> {
        let refuse = |cause: &str| Err(malformed(path, element.line, cause));
        match &*element.name {
            "property" => match element.field("name").map(str::trim) {
                None | Some("") => refuse("this property has no <name>; give it one"),
                Some(name) => {
                    self.set(name, element.field("value"), element.field("final") == Some("true"));
                    Ok(())
                }
            },
            "include" => {
                let Some(target) = element.field("href") else {
                    return refuse("this include has no href; give it one");
                };
                let target = path.with_file_name("").join(local_path(target)?);
                match element.children.iter().find(|child| child.name == "fallback") {
                    Some(fallback) if !target.exists() => self.apply(fallback, path, depth + 1),
                    _ => self.load_at(&target, depth + 1),
                }
            }
            "configuration" | "fallback" => {
                element.children.iter().try_for_each(|child| self.apply(child, path, depth + 1))
            }
            other => refuse(&format!("<{other}> means nothing here; write <property>")),
        }
    }

    fn set(&mut self, name: &str, value: Option<&str>, is_final: bool) {
        let name = spillfold_engine::config::current_name(name);
        // As in Hadoop, an empty value leaves the earlier one.
        if let Some(value) = value.filter(|value| !value.is_empty() && !self.finals.contains(name)) {
            self.config.set(name, value);
        }
        if is_final {
            self.finals.insert(name.into());
        }
    }
}
