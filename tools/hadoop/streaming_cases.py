"""The Streaming jobs that run on both Hadoop and spillfold, and their input."""

import random
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

LIB = "org.apache.hadoop.mapred.lib."
MAPRED = "org.apache.hadoop.mapred."
COMPRESS = "mapreduce.output.fileoutputformat.compress"


@dataclass(frozen=True)
class Case:
    name: str
    # Written as for a shell, without -output.
    arguments: str
    # The exit status that both must give.
    status: int = 0
    output_exists: bool = False
    # Whether Hadoop must decode both outputs before they are compared.
    is_packed: bool = False
    # Hadoop's order among equal keys is not defined. If this is set, only so many leading fields
    # must come in the same order, and the lines in any.
    ordered_fields: int | None = None


def sorted_by(options: str) -> str:
    return (
        f"-D mapred.output.key.comparator.class={LIB}KeyFieldBasedComparator"
        f" -D 'mapred.text.key.comparator.options={options}'"
    )


CAT = "-mapper cat -reducer cat"
FIELDS = "-D stream.num.map.output.key.fields=4"
BY_FIELDS = f"-partitioner {LIB}KeyFieldBasedPartitioner -numReduceTasks 3"
COUNT = "-mapper words.sh -reducer sum.sh"
SCRIPTS = "-files words.sh,sum.sh"
WRITE_SEQUENCE = f"-input unique.txt {CAT} -outputformat {MAPRED}SequenceFileOutputFormat"
CODECS = ["Default", "Gzip", "BZip2", "Snappy", "Lz4"]

CASES = [
    Case("word count", f"{SCRIPTS} -input prose {COUNT}"),
    Case("combiner, 3 reducers", f"{SCRIPTS} -input prose {COUNT} -combiner sum.sh -numReduceTasks 3"),
    Case("odd lines", f"-input odd.txt {CAT}"),
    Case("odd lines, map only", "-input odd.txt -mapper cat -reducer NONE -numReduceTasks 2"),
    Case("no reducer", "-input unique.txt -mapper cat -numReduceTasks 4"),
    Case("no mapper", "-input unique.txt -numReduceTasks 2"),
    Case("identity classes", f"-input unique.txt -mapper cat -reducer {LIB}IdentityReducer"),
    Case("lists and globs", "-input 'prose/{a,b}*,odd.txt' unique.txt -mapper 'wc -c' -reducer NONE"),
    Case("splits", "-D fs.local.block.size=1000 -input unique.txt -mapper 'wc -lc' -reducer NONE"),
    Case("empty partitions", "-input one.txt -mapper cat -reducer 'wc -l' -numReduceTasks 3"),
    Case("lazy output", f"-input one.txt {CAT} -numReduceTasks 3 -lazyOutput"),
    Case("empty directory", f"-input nothing {CAT}"),
    Case("quotes", """-input unique.txt -mapper "awk -F'\t' '{print NF, $2}'" -reducer 'uniq -c'"""),
    Case(
        "separators",
        "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2"
        " -D stream.reduce.input.field.separator=:: -D stream.reduce.output.field.separator=:"
        " -D stream.num.reduce.output.key.fields=2 -D mapred.textoutputformat.separator=,"
        f" -input dotted.txt {CAT} -numReduceTasks 2",
    ),
    Case("keyonlytext", f"-input one.txt -io keyonlytext {CAT}"),
    Case("keys without values", f"-D stream.map.output=keyonlytext -input odd.txt {CAT}"),
    Case("no trailing tab", f"-D stream.reduce.output=keyonlytext -input odd.txt {CAT}"),
    *(
        Case(f"sort {options}", f"{FIELDS} {sorted_by(options)} -input table.txt {CAT}")
        for options in ["-k2,2nr -k4,4", "-k1,1r -k3,3n -k4", "-r -k1.2,1.3 -k 4,4n", "-r", "-k3,3n -k1.3"]
    ),
    Case("sort with ties", f"{FIELDS} {sorted_by('-k1,1')} -input table.txt {CAT}", ordered_fields=1),
    Case(
        "partition by fields",
        f"{FIELDS} -D mapred.text.key.partitioner.options='-k1.1,1.2 -k3,3' -input table.txt {CAT} {BY_FIELDS}",
    ),
    Case(
        "partition by leading fields",
        f"-D map.output.key.field.separator=. -D num.key.fields.for.partition=2 -input dotted.txt {CAT} {BY_FIELDS}",
    ),
    Case("partition without options", f"-input odd.txt {CAT} {BY_FIELDS}"),
    Case(
        "total order",
        f"-D mapreduce.totalorderpartitioner.path=cuts {SCRIPTS} -input prose {COUNT}"
        f" -partitioner {LIB}TotalOrderPartitioner -numReduceTasks 3",
    ),
    Case("aggregate", "-input aggregate.txt -mapper cat -reducer aggregate -numReduceTasks 2"),
    Case(
        "key and value",
        "-D key.value.separator.in.input.line=. -D stream.map.input.field.separator=+"
        " -input dotted.txt -inputformat KeyValueTextInputFormat -mapper cat -reducer NONE",
    ),
    Case(
        "n lines",
        f"-D mapred.line.input.format.linespermap=2 -input even -inputformat {LIB}NLineInputFormat"
        " -mapper cat -reducer NONE",
    ),
    Case(
        "fixed length",
        "-D fixedlengthinputformat.record.length=4 -D fs.local.block.size=10 -input even/a"
        f" -inputformat {MAPRED}FixedLengthInputFormat -mapper cat -reducer NONE",
    ),
    Case(
        "record delimiter",
        "-D textinputformat.record.delimiter=ta -D fs.local.block.size=1500 -input unique.txt"
        " -mapper cksum -reducer NONE",
    ),
    Case("compressed input", "-input compressed -mapper cksum"),
    *(
        Case(
            f"{codec} output",
            f"-D {COMPRESS}=true -D {COMPRESS}.codec=org.apache.hadoop.io.compress.{codec}Codec"
            " -input compressed/lines.gz -mapper cat -reducer 'cut -f1' -numReduceTasks 3",
            is_packed=True,
        )
        for codec in CODECS
    ),
    Case("SequenceFiles in", "-input sequences -inputformat SequenceFileInputFormat -mapper cksum"),
    Case(
        "SequenceFile splits",
        "-D fs.local.block.size=150000 -input sequences/NONE-default -inputformat SequenceFileInputFormat"
        " -mapper cksum -reducer NONE",
    ),
    Case("Writables", "-input typed -inputformat SequenceFileInputFormat -mapper cat"),
    Case("Writables as text", "-input typed -inputformat SequenceFileAsTextInputFormat -mapper cat"),
    Case("SequenceFile out", f"{WRITE_SEQUENCE} -numReduceTasks 2", is_packed=True),
    *(
        Case(
            f"SequenceFile out, {codec} {kind}",
            f"-D {COMPRESS}=true -D {COMPRESS}.type={kind}"
            f" -D {COMPRESS}.codec=org.apache.hadoop.io.compress.{codec}Codec {WRITE_SEQUENCE}",
            is_packed=True,
        )
        for codec in CODECS
        for kind in ["RECORD", "BLOCK"]
    ),
    Case("null output", f"-input one.txt -mapper cat -outputformat {LIB}NullOutputFormat"),
    Case(
        "files and archives",
        "-files one.txt#renamed -archives box.zip#zipped,box.tgz#tarred -input one.txt"
        " -mapper 'cat - renamed zipped/inner/note tarred/inner/note' -reducer NONE",
    ),
    Case("-file", "-input prose -file bin/shout -mapper bin/shout -reducer uniq"),
    Case(
        "environment",
        "-conf job.xml -D my.own-name=1 -D from.both=argument -D mapred.job.name=named -input prose"
        " -mapper ./environment.sh -reducer ./environment.sh -numReduceTasks 2 -cmdenv GIVEN=a=b",
    ),
    Case("side-effect files", "-input prose -mapper ./side.sh -reducer NONE"),
    Case("counters", "-input prose -mapper ./report.sh -reducer ./report.sh -numReduceTasks 2"),
    Case("small input, unread", "-input unique.txt -mapper 'head -1'"),
    Case("large input, unread", "-input compressed/lines.gz -mapper 'head -1'", status=1),
    Case("failing mapper", "-input one.txt -mapper false", status=1),
    Case("failing reducer", "-input one.txt -mapper cat -reducer 'grep nothing'", status=1),
    Case("status ignored", "-D stream.non.zero.exit.is.failure=false -input one.txt -mapper 'grep nothing'"),
    Case("unknown aggregate", "-input one.txt -mapper cat -reducer aggregate", status=1),
    Case("unknown option", "-input one.txt -mapper cat -nonsense", status=1),
    Case("missing input", "-input absent -mapper cat", status=5),
    Case("output exists", "-input one.txt -mapper cat", status=5, output_exists=True),
]

PROGRAMS = {
    "words.sh": "awk '{ for (i = 1; i <= NF; i++) print $i \"\\t1\" }'",
    "sum.sh": "awk -F'\\t' 'NR > 1 && $1 != k { print k \"\\t\" n; n = 0 } { k = $1; n += $2 }"
    ' END { print k "\\t" n }\'',
    "bin/shout": "tr a-z A-Z",
    "report.sh": 'echo "reporter:counter:Own group,lines,$(wc -l)" >&2\n'
    "echo 'reporter:counter:Own group,tasks,-1' >&2; echo 'reporter:counter:bad' >&2\n"
    "echo reporter:status:fine >&2; echo $mapreduce_task_partition",
    "side.sh": 'dir=${mapreduce_task_output_dir#file:}; mkdir -p "$dir/deep"\n'
    'wc -l > "$dir/deep/lines-$mapreduce_task_partition"',
    "environment.sh": 'if [ "$mapreduce_task_ismap" = false ]; then sort; else cat > /dev/null; fi\n'
    "echo ${mapreduce_task_attempt_id#attempt_local*_} ${mapred_tip_id#task_local*_}"
    " ${mapreduce_job_id#job_local*_} $mapred_task_partition $mapred_task_is_map"
    " ${mapreduce_map_input_file%%/*} ${map_input_file##*/} $map_input_start $mapreduce_map_input_length"
    " $mapreduce_job_reduces $mapreduce_job_maps $mapreduce_job_name $my_own_name $GIVEN"
    ' $from_both $fixed $included "[$spaced]" $fallen $kept $expanded',
}

JOB_XML = """<?xml version="1.0"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name>from.both</name><value>file</value></property>
  <property><name>fixed</name><value>first</value><final>true</final></property>
  <property><name> spaced </name><value> a &amp; <![CDATA[<b>]]> </value></property>
  <property name="kept" value="earlier"/>
  <property><name>expanded</name><value>${kept}-${env.SPILLFOLD_UNSET:-default}-${nobody}</value></property>
  <xi:include href="more.xml"/>
  <xi:include href="absent.xml">
    <xi:fallback><property><name>fallen</name><value>back</value></property></xi:fallback>
  </xi:include>
</configuration>
"""

MORE_XML = """<configuration>
  <property><name>fixed</name><value>second</value></property>
  <property><name>kept</name><value></value></property>
  <property><name>included</name><value>yes</value></property>
</configuration>
"""


def write_inputs(root: Path) -> None:
    """Writes all that the cases read, but for the binary formats, which Hadoop writes."""
    rng = random.Random(4)
    words = ["alpha", "beta", "delta", "kilo", "kilos", "é", "zeta", "日本", "Ω", "theta", "😀", "ｚ"]

    def word() -> str:
        return rng.choice(words)

    def number() -> str:
        # Each number has one spelling, since Hadoop takes 09 to be less than 9 but equal to 9.0.
        whole = rng.randrange(1, 120)
        sign, zero = rng.choice(["", "-"]), "0" if whole % 3 == 0 else ""
        return f"{sign}{zero}{whole}{rng.choice(['', '.5', '.25'])}"

    def aggregate() -> str:
        function, value = rng.choice(
            [
                *((f"LongValue{name}", str(rng.randrange(-99, 99))) for name in ["Sum", "Max", "Min"]),
                *((name, word()) for name in ["StringValueMax", "StringValueMin", "UniqValueCount"]),
                ("DoubleValueSum", rng.choice(["1e7", "0.25", " -3.5d"])),
                ("ValueHistogram", word() + rng.choice(["", "\t3"])),
                ("longvaluesum", "+1"),
            ]
        )
        return f"{function}:{word()}:id\t{value}"

    lines = {
        "prose/a.txt": [" ".join(word() for _ in range(7)) for _ in range(200)],
        "prose/b.txt": [" ".join(word() for _ in range(3)) for _ in range(900)],
        "prose/empty.txt": [],
        "prose/_hidden": ["never read"],
        "one.txt": ["only\tline"],
        "even/a": ["aaa", "bbb", "ccc", "ddd", "eee", "fff", "ggg"],
        "even/empty": [],
        "unique.txt": [f"{word()}{row}\t{word()} {word()}" for row in range(300)],
        "dotted.txt": [f"{word()}.{row}.{word()}" for row in range(100)] + ["no dots", "one.dot"],
        "table.txt": [f"{word()}xy\t{number()}\t{number()}\t{row}\tvalue" for row in range(400)],
        "aggregate.txt": [aggregate() for _ in range(3000)],
        "job.xml": [JOB_XML],
        "more.xml": [MORE_XML],
        **{name: ["#!/bin/sh", script] for name, script in PROGRAMS.items()},
    }
    for name, content in lines.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("".join(line + "\n" for line in content), encoding="utf-8")
    (root / "nothing").mkdir()
    (root / "odd.txt").write_bytes(
        b"\xef\xbb\xbfmark\r\nlone\rcr\n\n\xff\xfe\tbytes\nk\t\nx\t1\t2\n \xf0\x9f\x98\x80\n\0\nno end"
    )
    with zipfile.ZipFile(root / "box.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("inner/note", "from the zip\n")
    with tarfile.open(root / "box.tgz", "w:gz") as tarred:
        tarred.add(root / "even/a", "inner/note")
