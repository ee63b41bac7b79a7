import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.SequenceFile.CompressionType;
import org.apache.hadoop.io.compress.*;
import org.apache.hadoop.util.ReflectionUtils;

/**
 * Hadoop's own readers and writers. `write DIR` makes files in its binary formats, and `decode DIR...`
 * replaces each compressed file and SequenceFile in DIR by what Hadoop reads from it.
 */
public class Formats {
  static final Configuration CONF = new Configuration();
  static final CompressionCodecFactory CODECS = new CompressionCodecFactory(CONF);

  static SequenceFile.Writer create(File file, Writable key, Writable value, CompressionType type, String codec)
      throws IOException {
    SequenceFile.Metadata metadata = new SequenceFile.Metadata();
    metadata.set(new Text("made by"), new Text("Hadoop"));
    return SequenceFile.createWriter(
        CONF,
        SequenceFile.Writer.file(new Path(file.toURI())),
        SequenceFile.Writer.keyClass(key.getClass()),
        SequenceFile.Writer.valueClass(value.getClass()),
        SequenceFile.Writer.metadata(metadata),
        SequenceFile.Writer.compression(type, CODECS.getCodecByName(codec)));
  }

  static void writeSequence(File dir, CompressionType type, String codec, int count) throws IOException {
    String name = type + "-" + codec;
    try (var writer = create(new File(dir, "sequences/" + name), new Text(), new Text(), type, codec)) {
      for (int row = 0; row < count; row++) {
        writer.append(new Text(name + row), new Text("é".repeat(row % 150)));
      }
    }
  }

  static void write(File dir) throws IOException {
    CONF.setInt("io.seqfile.compress.blocksize", 50_000);
    new File(dir, "compressed").mkdirs();
    writeSequence(dir, CompressionType.NONE, "default", 5000);
    for (String codec : List.of("default", "gzip", "bzip2", "snappy", "lz4")) {
      writeSequence(dir, CompressionType.RECORD, codec, 200);
      writeSequence(dir, CompressionType.BLOCK, codec, 5000);
      CompressionCodec packer = CODECS.getCodecByName(codec);
      File file = new File(dir, "compressed/lines" + packer.getDefaultExtension());
      try (OutputStream out = packer.createOutputStream(new FileOutputStream(file))) {
        // Small writes make blocks of one piece, and a large one makes a block of several.
        for (int row = 0; row < 30_000; row++) out.write((codec + "\t" + row * row + "\n").getBytes());
        out.write("one large write\n".repeat(50_000).getBytes());
      }
    }
    Writable[] typed = {
      new LongWritable(Long.MIN_VALUE), new IntWritable(-7), new DoubleWritable(1e7), new FloatWritable(0.1f),
      new VLongWritable(-1L << 40), new VIntWritable(300), new BooleanWritable(true), NullWritable.get(),
      new ShortWritable((short) -2), new ByteWritable((byte) -3), new Text("a"), new BytesWritable("xé".getBytes(StandardCharsets.UTF_8)),
    };
    for (int at = 0; at < typed.length; at += 2) {
      try (var writer = create(new File(dir, "typed/" + at), typed[at], typed[at + 1], CompressionType.NONE, "default")) {
        writer.append(typed[at], typed[at + 1]);
      }
    }
    try (var writer = create(new File(dir, "cuts"), new Text(), NullWritable.get(), CompressionType.RECORD, "default")) {
      for (String cut : List.of("delta", "kilo")) writer.append(new Text(cut), NullWritable.get());
    }
  }

  static byte[] decode(File file) throws IOException {
    Path path = new Path(file.toURI());
    CompressionCodec codec = CODECS.getCodec(path);
    try (InputStream stored = new FileInputStream(file)) {
      byte[] bytes = (codec == null ? stored : codec.createInputStream(stored)).readAllBytes();
      if (!new String(bytes, StandardCharsets.ISO_8859_1).startsWith("SEQ\6")) return bytes;
    }
    try (var reader = new SequenceFile.Reader(CONF, SequenceFile.Reader.file(path))) {
      Writable key = (Writable) ReflectionUtils.newInstance(reader.getKeyClass(), CONF);
      Writable value = (Writable) ReflectionUtils.newInstance(reader.getValueClass(), CONF);
      StringBuilder text = new StringBuilder(key.getClass() + " " + value.getClass() + " " + reader.getCompressionType());
      text.append(reader.isCompressed() ? " " + reader.getCompressionCodec().getClass() + "\n" : "\n");
      while (reader.next(key, value)) text.append(key).append('\t').append(value).append('\n');
      return text.toString().getBytes(StandardCharsets.UTF_8);
    }
  }

  public static void main(String[] args) throws IOException {
    if (args[0].equals("write")) {
      write(new File(args[1]));
      return;
    }
    for (String dir : Arrays.copyOfRange(args, 1, args.length)) {
      for (File file : new File(dir).listFiles((parent, name) -> name.startsWith("part-"))) {
        java.nio.file.Files.write(file.toPath(), decode(file));
      }
    }
  }
}
