//! Opens a file that may be packed with gzip, zip or LZ4.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder};
use lz4_flex::frame::FrameDecoder;
use rawzip::{CompressionMethod, ErrorKind, ZipArchive};

use super::STANDARD_INPUT;
use crate::formats::{HEAD_BYTES, Limited, ReadError};

/// The endings that packing adds to the name of a file.
pub const ENDINGS: [&str; 3] = [".gz", ".zip", ".lz4"];
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const LZ4_MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// Gives `read` the first bytes of the file's unpacked content, and the rest.
pub fn open<T>(
    path: &Path,
    read: impl FnOnce(&[u8], &mut dyn Read) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    let mut rest: Box<dyn Read> = if path == Path::new(STANDARD_INPUT) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let head = head_of(&mut rest)?;
    let mut archive = Vec::new();
    let packed = |rest| BufReader::new(head.as_slice().chain(rest));
    let unpacked: Box<dyn Read> = if head.starts_with(GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(packed(rest)))
    } else if head.starts_with(LZ4_MAGIC) {
        Box::new(Lz4Frames(FrameDecoder::new(packed(rest))))
    } else if head.starts_with(ZIP_MAGIC) {
        // A zip archive is read into memory, since its index is at its end and a pipe cannot seek.
        Limited::unpacking(packed(rest)).read_to_end(&mut archive)?;
        only_file_in_zip(&archive)?
    } else if head.starts_with(ZSTD_MAGIC) {
        return Err(ReadError::Unsuitable("it is packed with zstd; run unzstd on it first".into()));
    } else {
        return read(&head, &mut rest);
    };
    // A small file can unpack to any size, so only one layer is unpacked, and only up to a limit.
    let mut rest = Limited::unpacking(unpacked);
    read(&head_of(&mut rest)?, &mut rest)
}

fn head_of(source: &mut dyn Read) -> Result<Vec<u8>, ReadError> {
    let mut head = Vec::new();
    source.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

fn only_file_in_zip(bytes: &[u8]) -> Result<Box<dyn Read + '_>, ReadError> {
    let damaged = |error: rawzip::Error| match error.kind() {
        ErrorKind::MissingEndOfCentralDirectory | ErrorKind::Eof => ReadError::Cut,
        _ => ReadError::Damaged(error.to_string()),
    };
    let archive = ZipArchive::from_slice(bytes).map_err(damaged)?;
    let mut files = 0;
    let mut last = None;
    for entry in archive.entries() {
        let entry = entry.map_err(damaged)?;
        // macOS adds a hidden file beside each that it packs.
        if !entry.is_dir() && !entry.file_path().as_ref().starts_with(b"__MACOSX/") {
            files += 1;
            last = Some(entry);
        }
    }
    let Some(entry) = last.filter(|_| files == 1) else {
        return Err(ReadError::Unsuitable(format!(
            "it is a zip archive of {files} files, and not of one profile; run unzip on it, and give the folder or a file in it"
        )));
    };
    let file = archive.get_entry(entry.wayfinder()).map_err(damaged)?;
    let (start, end) = file.compressed_data_range();
    let data = &bytes[start as usize..end as usize];
    let content: Box<dyn Read> = match entry.compression_method() {
        CompressionMethod::STORE if !entry.flags().is_encrypted() => Box::new(data),
        CompressionMethod::DEFLATE if !entry.flags().is_encrypted() => {
            Box::new(DeflateDecoder::new(data))
        }
        _ => {
            return Err(ReadError::Unsuitable(
                "it is a zip archive with a password or an unusual compression; run unzip on it first".into(),
            ));
        }
    };
    Ok(Box::new(file.verifying_reader(content)))
}

/// Reads all the frames of an LZ4 file. The decoder alone stops at the end of each.
struct Lz4Frames<R: BufRead>(FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(into)?;
            if length != 0 || into.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
        }
    }
}
