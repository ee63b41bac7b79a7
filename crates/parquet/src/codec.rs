//! The compression of pages.

use std::io::{self, Read};

use parquet::basic::CompressionCodec;
use spillfold_codec::Codec;
use spillfold_memory::Bytes;

use crate::fault::{Decoded, Fault, check, damaged};

/// The state of any one decompressor. None needs a window, since a page is decompressed in one step.
pub(crate) const DECOMPRESSOR_MEMORY: usize = 192 << 10;

#[derive(Default)]
pub(crate) struct Decompressor {
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Decompressor {
    /// Fills `page` exactly.
    pub fn decompress(&mut self, codec: CompressionCodec, stored: &[u8], page: &mut [u8]) -> Decoded<()> {
        let len = match codec {
            // A page of nulls may have no stream at all.
            _ if page.is_empty() => 0,
            CompressionCodec::SNAPPY => {
                snap::raw::Decoder::new().decompress(stored, page).map_err(damaged)?
            }
            CompressionCodec::LZ4_RAW => lz4_flex::block::decompress_into(stored, page).map_err(damaged)?,
            CompressionCodec::ZSTD => {
                self.zstd.get_or_insert_default().decompress_to_buffer(stored, page).map_err(damaged)?
            }
            CompressionCodec::GZIP => {
                let mut decoder =
                    Codec::Gzip.buffered_decoder(stored, DECOMPRESSOR_MEMORY).map_err(damaged)?;
                decoder.read_exact(page).map_err(damaged)?;
                // Reading on to the end checks the checksum.
                page.len() + decoder.read(&mut [0]).map_err(damaged)?
            }
            CompressionCodec::UNCOMPRESSED => {
                if stored.len() == page.len() {
                    page.copy_from_slice(stored);
                }
                stored.len()
            }
            other => {
                return Err(Fault::Unsupported(format!(
                    "the codec {other:?} rather than Snappy, Zstandard, gzip or LZ4_RAW"
                )));
            }
        };
        check(len == page.len(), "a page is not of the size that its header gives")
    }
}

/// Parquet's name for a codec that pages can be written with.
pub(crate) fn name_of(codec: Codec) -> Option<CompressionCodec> {
    match codec {
        Codec::Snappy => Some(CompressionCodec::SNAPPY),
        Codec::Gzip => Some(CompressionCodec::GZIP),
        Codec::Zstd => Some(CompressionCodec::ZSTD),
        _ => None,
    }
}

pub(crate) struct Compressor {
    codec: Codec,
    snappy: snap::raw::Encoder,
}

impl Compressor {
    pub fn new(codec: Codec) -> Self {
        Self { codec, snappy: snap::raw::Encoder::new() }
    }

    /// Replaces the contents of `stored`.
    pub fn compress(&mut self, page: &[u8], stored: &mut Bytes) -> io::Result<()> {
        stored.clear();
        if self.codec != Codec::Snappy {
            return self.codec.compress(page, stored);
        }
        let len =
            self.snappy.compress(page, stored.extend_uninit(snap::raw::max_compress_len(page.len())))?;
        stored.truncate(len);
        Ok(())
    }
}
