//! The framing that Hadoop puts around raw Snappy and LZ4. Lengths are big-endian, and there is no checksum.
//!
//! ```text
//! block:  plain length (4) | pieces, until they make up that length
//! piece:  packed length (4) | packed bytes
//! ```

use std::io::{self, BufRead, Read, Write};

/// Hadoop's reader takes pieces of up to 256 KiB, packed or plain, unless it is configured otherwise.
const HADOOP_BUFFER: usize = 256 << 10;
const WRITTEN_PIECE: usize = HADOOP_BUFFER / 4;

#[derive(Clone, Copy)]
pub(crate) enum Method {
    Snappy,
    Lz4,
}

/// Room for a packed piece and a plain one. The first block shows whether the writer had a larger buffer.
pub(crate) fn decoder_memory(head: &[u8]) -> usize {
    let first_block = head.first_chunk().map_or(0, |len| u32::from_be_bytes(*len) as usize);
    3 * first_block.clamp(HADOOP_BUFFER, 16 * HADOOP_BUFFER)
}

fn damaged(cause: impl ToString) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a compressed block is damaged: {}", cause.to_string()),
    )
}

impl Method {
    pub fn compress(self, bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
        if bytes.is_empty() {
            return out.write_all(&[0; 4]);
        }
        bytes.chunks(WRITTEN_PIECE).try_for_each(|plain| {
            let packed = match self {
                Self::Snappy => snap::raw::Encoder::new().compress_vec(plain)?,
                Self::Lz4 => lz4_flex::block::compress(plain),
            };
            out.write_all([plain.len(), packed.len()].map(|len| (len as u32).to_be_bytes()).as_flattened())?;
            out.write_all(&packed)
        })
    }

    pub fn decoder(self, input: impl BufRead, memory: usize) -> impl Read {
        let (packed, plain) = (Vec::new(), Vec::new());
        Decoder { method: self, input, largest_piece: memory / 2, packed, plain, served: 0, block_left: 0 }
    }
}

struct Decoder<R> {
    method: Method,
    input: R,
    largest_piece: usize,
    packed: Vec<u8>,
    plain: Vec<u8>,
    /// How much of `plain` has been read.
    served: usize,
    /// The plain bytes that the current block's further pieces must hold.
    block_left: usize,
}

impl<R: BufRead> Decoder<R> {
    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.input.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes) as usize)
    }

    fn allowed(&self, len: usize) -> io::Result<usize> {
        if len <= self.largest_piece {
            return Ok(len);
        }
        let cause = format!(
            "a block claims {len} bytes; the file is damaged or not in Hadoop's framing, or it needs more --memory"
        );
        Err(io::Error::new(io::ErrorKind::InvalidData, cause))
    }

    fn next_piece(&mut self) -> io::Result<()> {
        let len = self.length()?;
        self.packed.resize(self.allowed(len)?, 0);
        self.input.read_exact(&mut self.packed)?;
        let room = match self.method {
            Method::Snappy => self.allowed(snap::raw::decompress_len(&self.packed).map_err(damaged)?)?,
            Method::Lz4 => self.largest_piece,
        };
        self.plain.resize(room.min(self.block_left), 0);
        let len = match self.method {
            Method::Snappy => {
                snap::raw::Decoder::new().decompress(&self.packed, &mut self.plain).map_err(damaged)?
            }
            Method::Lz4 => {
                lz4_flex::block::decompress_into(&self.packed, &mut self.plain).map_err(damaged)?
            }
        };
        self.plain.truncate(len);
        (self.served, self.block_left) = (0, self.block_left - len);
        Ok(())
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.served == self.plain.len() {
            if self.block_left > 0 {
                self.next_piece()?;
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.block_left = self.length()?;
            }
        }
        let count = (&self.plain[self.served..]).read(buffer)?;
        self.served += count;
        Ok(count)
    }
}
