# The Markdown tables of ../archive, from an array of all its figures.

include "tables";

def of($name; $side): map(select(.name == $name and .side == $side).value);

# A row of the ratio of two medians. $bound is a least value, negative for a greatest, or null.
def compare($title; $name; $ours; $theirs; format; $bound):
    [of($name; $ours), of($name; $theirs)] | select(all(length > 0))
    | (map(median) | if .[1] > 0 then .[0] / .[1] else null end) as $ratio
    | [$title, (.[] | spread(.; format)),
        ($ratio | if . == null then "**no figure**"
            elif $bound == null or $bound > 0 and . >= $bound or . <= -$bound then hundredths
            else "**\(hundredths)**" end),
        ($bound | if . == null then "" elif . > 0 then "At least \(.)" else "At most \(-.)" end)];
def costs($title; $name; $ours; $theirs; $bound):
    compare($title; $name; $ours; $theirs; grouped; $bound),
    compare("The same with the kernel's threads"; "\($name)-kernel"; $ours; $theirs; grouped; null);
def columns($ours; $theirs): ["Figure", $ours, $theirs, "Ratio", "Target"];

"", "Bold is a miss.",
table("Upload"; columns("With S3"; "No archive");
    costs("Single sends per CPU-second"; "single"; "s3"; "none"; 0.7),
    costs("Messages per CPU-second, in batches of 100"; "batch"; "s3"; "none"; 0.7),
    compare("Send p99 in ms, at \($rate | grouped) a second"; "p99"; "s3"; "none"; hundredths; -1.5)),
table("Replay, in MB/s"; columns("From S3"; "The other");
    compare("Against curl"; "replay"; "s3"; "curl"; grouped; 0.7),
    compare("Against curl with 4 connections"; "replay"; "s3"; "parallel"; grouped; null),
    compare("Against local segments"; "replay"; "s3"; "local"; grouped; null)),
table("Downloads for a reader, in MB"; columns("Downloaded"; "Delivered");
    compare("All 16 queues"; "all-queues"; "downloaded"; "delivered"; hundredths; null),
    ((16, 256) as $queues
        | compare("One queue of \($queues)"; "one-of-\($queues)"; "downloaded"; "delivered"; hundredths; null))),
table("Compaction, in MB of values per CPU-second"; columns("ringmq"; "Kafka");
    (1024, 100) as $size | costs("Values of \($size) bytes"; "compaction-\($size)"; "ringmq"; "kafka"; 2)),
table("What ringmq's compaction went through, in MB"; columns("Read"; "Values sent");
    (1024, 100) as $size | compare("Values of \($size) bytes"; "rewritten-\($size)"; "read"; "values"; grouped; null)),
table("History"; columns("10×"; "1×");
    compare("MB in S3"; "remote"; "10x"; "1x"; grouped; null),
    compare("MB on the disk, with reserved space"; "tail"; "10x"; "1x"; grouped; null),
    compare("Anonymous memory in MiB"; "memory"; "10x"; "1x"; hundredths; null),
    compare("Start-up in ms"; "start"; "10x"; "1x"; grouped; null))
