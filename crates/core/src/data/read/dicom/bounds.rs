//! The parser allocates whatever length a value claims, and recurses into every sequence. So both are looked at first.

use crate::data::read::fault::Fault;
use crate::limits;
use dicom_core::Tag;
use dicom_object::FileMetaTable;
use dicom_parser::dataset::LazyDataToken;
use dicom_parser::dataset::lazy_read::LazyDataSetReader;
use dicom_transfer_syntax_registry::entries::EXPLICIT_VR_LITTLE_ENDIAN;
use dicom_transfer_syntax_registry::{TransferSyntax, TransferSyntaxIndex, TransferSyntaxRegistry};
use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};

const PREAMBLE: u64 = 128;
const PAST_THE_META_GROUP: Tag = Tag(3, 0);

/// Of the elements before `end`. Other faults are left to the parser.
pub fn check(file: &mut BufReader<File>, end: Tag) -> Result<(), Fault> {
    file.seek(SeekFrom::Start(PREAMBLE + "DICM".len() as u64))?;
    check_elements(file, &EXPLICIT_VR_LITTLE_ENDIAN.erased(), PAST_THE_META_GROUP)?;
    file.seek(SeekFrom::Start(PREAMBLE))?;
    let meta = FileMetaTable::from_reader(&mut *file).ok();
    if let Some(syntax) = meta.and_then(|meta| TransferSyntaxRegistry.get(meta.transfer_syntax())) {
        check_elements(file, syntax, end)?;
    }
    Ok(file.rewind()?)
}

fn check_elements(file: &mut BufReader<File>, syntax: &TransferSyntax, end: Tag) -> Result<(), Fault> {
    let file_len = file.get_ref().metadata()?.len();
    let Ok(mut reader) = LazyDataSetReader::new_with_ts(file, syntax) else { return Ok(()) };
    let mut depth = 0_usize;
    while let Some(Ok(token)) = reader.advance() {
        let mut len = 0;
        match token {
            LazyDataToken::ElementHeader(header) if depth == 0 && header.tag >= end => break,
            LazyDataToken::PixelSequenceStart if depth == 0 && dicom_dictionary_std::tags::PIXEL_DATA >= end => break,
            LazyDataToken::SequenceStart { .. } | LazyDataToken::PixelSequenceStart => depth += 1,
            LazyDataToken::SequenceEnd => depth = depth.saturating_sub(1),
            LazyDataToken::LazyValue { header, .. } => len = header.len.0,
            LazyDataToken::LazyItemValue { len: own, .. } => len = own,
            _ => {}
        }
        if u64::from(len) > file_len {
            return Err(Fault::unreadable("it is damaged or ends early: a value is longer than the file"));
        } else if depth > limits::DICOM_DEPTH {
            return Err(Fault::unreadable(format!("its sequences are nested more than {} deep", limits::DICOM_DEPTH)));
        }
        token.skip()?;
    }
    Ok(())
}
