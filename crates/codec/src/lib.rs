//! Compressed files, known by the ends of their names.
//!
//! Every format here allows members to be joined end to end. Decoders read through all of them and
//! fail on a file that is cut short; output is compressed a member at a time, so in parallel.

mod hadoop_blocks;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use hadoop_blocks::Method;

/// How much compressed input a decoder reads at once.
const READ_SIZE: usize = 64 << 10;

/// The most that [`Codec::compress`] is given at once by output. It is fixed, so that the same
/// records give the same compressed bytes.
pub const MEMBER_SIZE: usize = 512 << 10;

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// `.gz`
    Gzip,
    /// `.zst`, with the cargo feature `zstd`
    Zstd,
    /// `.bz2`, with the cargo feature `bzip2`
    Bzip2,
    /// `.xz`, with the cargo feature `xz`
    Xz,
    /// `.lz4`, written in the standard frame format. Both that and Hadoop's are read.
    Lz4,
    /// `.deflate`: a zlib stream, and Hadoop's default
    Deflate,
    /// `.snappy`, in Hadoop's framing
    Snappy,
    /// `.lz4`, in Hadoop's framing
    HadoopLz4,
}

impl Codec {
    /// Every codec, whether or not this build has it.
    pub const ALL: [Self; 8] = [
        Self::Gzip,
        Self::Zstd,
        Self::Bzip2,
        Self::Xz,
        Self::Lz4,
        Self::Deflate,
        Self::Snappy,
        Self::HadoopLz4,
    ];

    /// The end of a file's name, without the dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
            Self::Bzip2 => "bz2",
            Self::Xz => "xz",
            Self::Lz4 | Self::HadoopLz4 => "lz4",
            Self::Deflate => "deflate",
            Self::Snappy => "snappy",
        }
    }

    /// The class with which Hadoop reads this format, if it has one.
    pub fn hadoop_class(self) -> Option<String> {
        let name = match self {
            Self::Gzip => "Gzip",
            Self::Zstd => "ZStandard",
            Self::Bzip2 => "BZip2",
            Self::Deflate => "Default",
            Self::Snappy => "Snappy",
            Self::HadoopLz4 => "Lz4",
            Self::Xz | Self::Lz4 => return None,
        };
        Some(format!("org.apache.hadoop.io.compress.{name}Codec"))
    }

    /// The codec that the name of `path` calls for.
    pub fn of(path: &Path) -> Option<Self> {
        let extension = path.extension()?;
        Self::ALL.into_iter().find(|codec| extension.eq_ignore_ascii_case(codec.extension()))
    }

    /// The codec with this name, extension or Hadoop class.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace("deflatecodec", "defaultcodec");
        let is_class = |class: String| class == name || class.rsplit('.').next() == Some(&name);
        Self::ALL.into_iter().find(|codec| {
            name == codec.extension()
                || name == format!("{codec:?}").to_lowercase()
                || codec.hadoop_class().is_some_and(|class| is_class(class.to_lowercase()))
        })
    }

    /// The memory that decoding takes for a file that starts with `head`; 32 bytes are enough.
    pub fn decoder_memory(self, head: &[u8]) -> usize {
        let byte = |at: usize| usize::from(head.get(at).copied().unwrap_or(0));
        let window = match self {
            Self::Gzip | Self::Deflate => 64 << 10,
            Self::Snappy | Self::HadoopLz4 => hadoop_blocks::decoder_memory(head),
            Self::Lz4 if !is_lz4_frame(head) => hadoop_blocks::decoder_memory(head),
            Self::Bzip2 => 3700 << 10,
            Self::Zstd => zstd_window(head).next_power_of_two() + (512 << 10),
            Self::Xz => xz_dictionary(head) + (128 << 10),
            // Input and two blocks of output; the legacy format has blocks of 8 MiB and no descriptor.
            Self::Lz4 if byte(0) == 0x04 => (3 << (8 + 2 * (byte(5) >> 4 & 7))) + (64 << 10),
            Self::Lz4 => 16 << 20,
        };
        window + READ_SIZE
    }

    /// Decodes `input` to its end. A later member that needs more than `memory` is an error.
    pub fn decoder<'a>(
        self,
        input: Box<dyn Read + Send + 'a>,
        memory: usize,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        self.buffered_decoder(BufReader::with_capacity(READ_SIZE, input), memory)
    }

    /// As [`decoder`](Self::decoder), for input that is in memory or has a buffer of its own.
    pub fn buffered_decoder<'a>(
        self,
        mut input: impl BufRead + Send + 'a,
        memory: usize,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        let head = input.fill_buf()?;
        if head.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(match self {
            Self::Lz4 if is_lz4_frame(head) => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(input))),
            Self::Lz4 | Self::HadoopLz4 => Box::new(Method::Lz4.decoder(input, memory)),
            Self::Snappy => Box::new(Method::Snappy.decoder(input, memory)),
            Self::Deflate => Box::new(ZlibStreams { input, stream: flate2::Decompress::new(true) }),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(memory.max(1).ilog2().clamp(10, 31))?;
                Box::new(decoder)
            }
            #[cfg(feature = "bzip2")]
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            #[cfg(feature = "xz")]
            Self::Xz => {
                let stream = liblzma::stream::Stream::new_stream_decoder(
                    memory as u64,
                    liblzma::stream::CONCATENATED,
                )?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
            #[cfg(not(all(feature = "zstd", feature = "bzip2", feature = "xz")))]
            _ => return Err(self.not_built()),
        })
    }

    /// The memory that compressing one member takes, beside its input and output.
    pub fn encoder_memory(self) -> usize {
        match self {
            Self::Gzip | Self::Deflate | Self::Lz4 | Self::HadoopLz4 | Self::Snappy => 400 << 10,
            Self::Zstd => 2 << 20,
            Self::Bzip2 => 5 << 20,
            Self::Xz => 8 << 20,
        }
    }

    /// Writes `bytes` to `out` as one whole member.
    pub fn compress(self, bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
        macro_rules! encode {
            ($encoder:expr) => {{
                let mut encoder = $encoder;
                encoder.write_all(bytes)?;
                encoder.finish()?;
                Ok(())
            }};
        }
        match self {
            Self::Gzip => encode!(flate2::write::GzEncoder::new(out, flate2::Compression::new(4))),
            Self::Deflate => encode!(flate2::write::ZlibEncoder::new(out, flate2::Compression::new(4))),
            Self::Snappy => Method::Snappy.compress(bytes, out),
            Self::HadoopLz4 => Method::Lz4.compress(bytes, out),
            Self::Lz4 => {
                use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB).content_checksum(true);
                encode!(FrameEncoder::with_frame_info(frame, out))
            }
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
                encode!(encoder)
            }
            #[cfg(feature = "bzip2")]
            Self::Bzip2 => encode!(bzip2::write::BzEncoder::new(out, bzip2::Compression::new(6))),
            #[cfg(feature = "xz")]
            Self::Xz => {
                use liblzma::stream::{Check, Filters, LzmaOptions, Stream};
                let mut filters = Filters::new();
                filters.lzma2(LzmaOptions::new_preset(6)?.dict_size(MEMBER_SIZE as u32));
                encode!(liblzma::write::XzEncoder::new_stream(
                    out,
                    Stream::new_stream_encoder(&filters, Check::Crc64)?
                ))
            }
            #[cfg(not(all(feature = "zstd", feature = "bzip2", feature = "xz")))]
            _ => Err(self.not_built()),
        }
    }

    #[cfg(not(all(feature = "zstd", feature = "bzip2", feature = "xz")))]
    fn not_built(self) -> io::Error {
        let feature = format!("{self:?}").to_lowercase();
        io::Error::new(
            io::ErrorKind::Unsupported,
            format!("this build lacks spillfold's cargo feature `{feature}`"),
        )
    }
}

/// The window of the first frame (RFC 8878, 3.1.1.1), or the most that the usual levels use.
fn zstd_window(head: &[u8]) -> usize {
    let [0x28, 0xb5, 0x2f, 0xfd, descriptor, rest @ ..] = head else { return 8 << 20 };
    let single_segment = descriptor & 0x20 != 0;
    let window = if single_segment {
        let (dictionary_len, size_len) = ([0, 1, 2, 4][usize::from(descriptor & 3)], 1 << (descriptor >> 6));
        let size = rest.iter().skip(dictionary_len).take(size_len).rev();
        size.fold(0, |size, byte| size << 8 | u64::from(*byte)).saturating_add(256)
    } else {
        rest.first().map_or(0, |byte| (8 + u64::from(byte & 7)) << (7 + (byte >> 3)))
    };
    window.min(1 << 40) as usize
}

/// The LZMA2 dictionary of the first block, whose header follows the stream's 12 bytes.
fn xz_dictionary(head: &[u8]) -> usize {
    let filter = head.get(14..).and_then(|rest| rest.windows(3).find(|filter| filter[..2] == [0x21, 1]));
    filter.map_or(0, |filter| (2 | usize::from(filter[2] & 1)) << (filter[2].min(40) / 2 + 11))
}

/// Whether a file starts as a standard, legacy or skippable frame. Hadoop's starts with a length,
/// which would have to be 33 MiB or more to look like one.
fn is_lz4_frame(head: &[u8]) -> bool {
    matches!(
        head,
        [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]
    )
}

/// Reads zlib streams that are joined end to end.
struct ZlibStreams<R> {
    input: R,
    stream: flate2::Decompress,
}

impl<R: BufRead> Read for ZlibStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (packed, taken, given) =
                (self.input.fill_buf()?, self.stream.total_in(), self.stream.total_out());
            let at_end = packed.is_empty();
            if buffer.is_empty() || at_end && taken == 0 {
                return Ok(0);
            }
            let status = self.stream.decompress(packed, buffer, flate2::FlushDecompress::None)?;
            let count = (self.stream.total_out() - given) as usize;
            self.input.consume((self.stream.total_in() - taken) as usize);
            if status == flate2::Status::StreamEnd {
                self.stream.reset(true);
            } else if at_end && count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if count > 0 {
                return Ok(count);
            }
        }
    }
}

/// `FrameDecoder` reports an end after each frame.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(buffer)?;
            if count > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built() -> impl Iterator<Item = Codec> {
        Codec::ALL.into_iter().filter(|codec| codec.compress(b"", &mut Vec::new()).is_ok())
    }

    fn decode(codec: Codec, file: &[u8]) -> io::Result<Vec<u8>> {
        let mut plain = Vec::new();
        codec
            .decoder(Box::new(io::Cursor::new(file.to_vec())), codec.decoder_memory(file))?
            .read_to_end(&mut plain)?;
        Ok(plain)
    }

    #[test]
    fn reads_every_member_and_refuses_every_cut() {
        for codec in built() {
            let (mut file, mut ends) = (Vec::new(), Vec::new());
            for member in ["first\n", "", "second\n"] {
                codec.compress(member.as_bytes(), &mut file).unwrap();
                ends.push(file.len());
            }
            assert_eq!(decode(codec, &file).unwrap(), b"first\nsecond\n", "{codec:?}");
            for len in (0..file.len()).filter(|len| !ends.contains(len)) {
                assert!(decode(codec, &file[..len]).is_err(), "{codec:?} cut at {len}");
            }
        }
    }

    #[test]
    fn a_class_names_hadoops_framing_and_either_lz4_is_read() {
        let class = |name| Codec::named(&format!("org.apache.hadoop.io.compress.{name}Codec"));
        assert_eq!(["Default", "Deflate"].map(class), [Some(Codec::Deflate); 2]);
        assert_eq!(
            (class("Lz4"), Codec::named("lz4"), class("Lzo")),
            (Some(Codec::HadoopLz4), Some(Codec::Lz4), None)
        );
        let mut file = Vec::new();
        Codec::HadoopLz4.compress(b"text", &mut file).unwrap();
        assert_eq!(decode(Codec::of("a.lz4".as_ref()).unwrap(), &file).unwrap(), b"text");
    }

    #[test]
    fn a_block_that_claims_to_be_huge_is_refused_unread() {
        let huge_piece = [0, 0, 0, 9, 0x7f, 0xff, 0xff, 0xff];
        let huge_snappy = [0x7f, 0, 0, 0, 0, 0, 0, 5, 0x80, 0x80, 0x80, 0x80, 0x01];
        for file in [&huge_piece[..], &huge_snappy] {
            let mut decoder = Codec::Snappy.buffered_decoder(file, 1 << 20).unwrap();
            assert!(decoder.read(&mut [0]).unwrap_err().to_string().contains("--memory"));
        }
    }

    #[test]
    fn a_full_member_decodes_in_the_memory_that_its_header_asks_for() {
        let mut rng = fastrand::Rng::with_seed(5);
        let plain: Vec<u8> = (0..MEMBER_SIZE).map(|_| rng.u8(..4)).collect();
        for codec in built() {
            let mut file = Vec::new();
            codec.compress(&plain, &mut file).unwrap();
            assert!(codec.decoder_memory(&file) < 4 << 20, "{codec:?}");
            assert!(decode(codec, &file).unwrap() == plain, "{codec:?}");
        }
    }
}
