//! The few fields of a TIFF header that are read or changed by hand. EXIF has the same form.

use tiff::tags::Tag;

const SHORT: u64 = 3;
const LONG: u64 = 4;

pub fn is_tiff(bytes: &[u8]) -> bool {
    matches!(bytes, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

pub struct Fields<'a>(pub &'a mut [u8]);

impl<'a> Fields<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Option<Self> {
        is_tiff(bytes).then_some(Self(bytes))
    }

    fn is_big(&self) -> bool {
        self.0[2..4].contains(&43)
    }

    fn get(&self, at: usize, len: usize) -> Option<usize> {
        let (bytes, add) = (self.0.get(at..at.checked_add(len)?)?.iter(), |sum, &byte| sum << 8 | usize::from(byte));
        Some(if self.0[0] == b'M' { bytes.fold(0, add) } else { bytes.rev().fold(0, add) })
    }

    fn set(&mut self, at: usize, len: usize, value: u64) -> Option<()> {
        let big_endian = self.0[0] == b'M';
        let field = self.0.get_mut(at..at + len)?;
        field.copy_from_slice(value.to_le_bytes().get(..len)?);
        if big_endian {
            field.reverse();
        }
        Some(())
    }

    /// The length of an offset, which is also where the first page's offset stands.
    fn word(&self) -> usize {
        if self.is_big() { 8 } else { 4 }
    }

    /// Makes the page that is described at `offset` the first.
    pub fn turn_to(&mut self, offset: u64) -> Option<()> {
        self.set(self.word(), self.word(), offset)
    }

    /// Where the first page has the tag.
    fn entry(&self, tag: Tag) -> Option<usize> {
        let word = self.word();
        let count_len = if self.is_big() { 8 } else { 2 };
        let page = self.get(word, word)?;
        let mut entries =
            (0..self.get(page, count_len)?.min(4096)).map(|entry| page + count_len + entry * (4 + 2 * word));
        entries.find(|&entry| self.get(entry, 2) == Some(tag.to_u16().into()))
    }

    /// Of a tag with one number, whichever of the two usual types that has.
    pub fn value(&self, tag: Tag) -> Option<usize> {
        let entry = self.entry(tag)?;
        let len = if self.get(entry + 2, 2)? == SHORT as usize { 2 } else { 4 };
        self.get(entry + 4 + self.word(), len)
    }

    /// Makes a tag that is there hold one number.
    pub fn replace(&mut self, tag: Tag, value: usize) -> Option<()> {
        let entry = self.entry(tag)?;
        let (kind, len) = if value <= u16::MAX.into() { (SHORT, 2) } else { (LONG, 4) };
        self.set(entry + 2, 2, kind)?;
        self.set(entry + 4, self.word(), 1)?;
        self.set(entry + 4 + self.word(), len, u32::try_from(value).ok()?.into())
    }
}
