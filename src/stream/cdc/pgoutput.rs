//! The messages of Postgres's `pgoutput` plugin, in version 1 of its protocol.

use crate::error::Result;

#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Null,
    /// A large value that the update didn't change.
    Unchanged,
    Text(&'a str),
}

pub type Tuple<'a> = Vec<Value<'a>>;

pub struct Old<'a> {
    /// Else it has only the key.
    pub is_whole: bool,
    pub values: Tuple<'a>,
}

pub enum Message<'a> {
    /// With where the transaction's commit record starts.
    Begin {
        commit: u64,
        xid: u32,
    },
    /// With where that record ends.
    Commit {
        end: u64,
    },
    Relation {
        id: u32,
        columns: Vec<String>,
    },
    Insert {
        id: u32,
        new: Tuple<'a>,
    },
    Update {
        id: u32,
        old: Option<Old<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        id: u32,
        old: Old<'a>,
    },
    Truncate(Vec<u32>),
    Other,
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn number(&mut self, bytes: usize) -> Option<u64> {
        Some(self.0.split_off(..bytes)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    fn tag(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn id(&mut self) -> Option<u32> {
        self.number(4).map(|id| id as u32)
    }

    fn name(&mut self) -> Option<String> {
        let name = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?.to_str().ok()?;
        self.0.split_off(..name.len() + 1).map(|_| name.into())
    }

    fn tuple(&mut self) -> Option<Tuple<'a>> {
        let count = self.number(2)?;
        let value = |_| match self.tag()? {
            b'n' => Some(Value::Null),
            b'u' => Some(Value::Unchanged),
            b't' => {
                let length = self.number(4)? as usize;
                str::from_utf8(self.0.split_off(..length)?).ok().map(Value::Text)
            }
            _ => None,
        };
        (0..count).map(value).collect()
    }

    fn old(&mut self) -> Option<Old<'a>> {
        let tag = self.tag().filter(|tag| matches!(tag, b'K' | b'O'))?;
        Some(Old { is_whole: tag == b'O', values: self.tuple()? })
    }

    fn new_tuple(&mut self) -> Option<Tuple<'a>> {
        self.tag().filter(|tag| *tag == b'N').and_then(|_| self.tuple())
    }

    fn message(&mut self) -> Option<Message<'a>> {
        Some(match self.tag()? {
            b'B' => Message::Begin { commit: self.number(8)?, xid: self.number(8).and(self.id())? },
            b'C' => Message::Commit { end: self.0.split_off(..9).and(self.number(8))? },
            b'R' => {
                let (id, _namespace, _name, _identity) =
                    (self.id()?, self.name()?, self.name()?, self.tag()?);
                let count = self.number(2)?;
                let column = |_| {
                    let (_flags, name, _type) = (self.tag()?, self.name()?, self.number(8)?);
                    Some(name)
                };
                Message::Relation { id, columns: (0..count).map(column).collect::<Option<_>>()? }
            }
            b'I' => Message::Insert { id: self.id()?, new: self.new_tuple()? },
            b'U' => {
                let id = self.id()?;
                let old = if *self.0.first()? == b'N' { None } else { Some(self.old()?) };
                Message::Update { id, old, new: self.new_tuple()? }
            }
            b'D' => Message::Delete { id: self.id()?, old: self.old()? },
            b'T' => {
                let (count, _options) = (self.number(4)?, self.tag()?);
                Message::Truncate((0..count).map(|_| self.id()).collect::<Option<_>>()?)
            }
            b'O' | b'Y' | b'M' => Message::Other,
            _ => return None,
        })
    }
}

pub fn parse(bytes: &[u8]) -> Result<Message<'_>> {
    Input(bytes)
        .message()
        .ok_or_else(|| err!(Protocol, "Postgres sent a change that can't be decoded"))
}
