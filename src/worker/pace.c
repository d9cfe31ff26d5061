/*
 * pace.c
 *	  Deciding how soon the worker looks for newly committed outbox rows.
 *
 * Normally each commit wakes the worker, which runs discovery at once.  But each claim costs a WAL
 * flush and an entry, and under a high rate of small commits that is more than the commits
 * themselves cost.  So above about 1,000 commits a second the worker polls instead, and commits do
 * not wake it.  A backend that waits for shipping makes an outbox request, which is never delayed.
 *
 * A stream's commit that is shipped alone also costs each of its mirrors a delivery and a batch.
 * For streams, polling therefore begins at about 250 commits a second.
 */
#include "postgres.h"

#include "ipc/shmem.h"
#include "worker/pace.h"

#define POLL_INTERVAL_MS 50

/*
 * The commit rate is measured with a leaky bucket.  Each commit adds COMMIT_COST_US, and the bucket
 * drains in real time.  The worker polls while the bucket is full.
 */
#define COMMIT_COST_US 1000
#define STREAM_COMMIT_COST_US 4000 /* in its place, for a stream's */
#define BUCKET_SIZE_US 50000

/*
 * A poll that finds fewer commits ends polling.  It has saved nothing, and the committers may be
 * waiting for their messages before they commit again.
 */
#define MIN_COMMITS_PER_POLL 8

static uint64 seen_commits;
static TimestampTz seen_at;
static int64 bucket_us;
static int64 polled_commits; /* found by the last poll */
static int64 stream_commits; /* discovered since the bucket was last filled */

void
pulsar_pace_note_stream_commit(void)
{
	stream_commits++;
}

int64
pulsar_pace_commits_per_poll(void)
{
	return pg_atomic_read_u32(&pulsar_database->polling_outbox) != 0 ? polled_commits : 0;
}

bool
pulsar_pace_should_discover(PulsarPass *pass)
{
	bool polling = pg_atomic_read_u32(&pulsar_database->polling_outbox) != 0;
	int64 elapsed = pass->now - seen_at;
	int64 commits;
	int64 cost_us;

	/* While the worker polls, commits do not increment "wakes", so it must not exit as idle. */
	pass->busy |= polling;
	if (polling && elapsed >= 0 &&
		!pulsar_due(pass, TimestampTzPlusMilliseconds(seen_at, POLL_INTERVAL_MS)))
		return false;

	/*
	 * Clear the flag, with a barrier, before reading the count.  A backend increments the count
	 * before it reads the flag, so either we count its commit or it wakes us.
	 */
	if (polling)
		(void) pg_atomic_exchange_u32(&pulsar_database->polling_outbox, 0);
	commits = (int64) (pg_atomic_read_u64(&pulsar_database->outbox_commits) - seen_commits);
	if (polling && commits < MIN_COMMITS_PER_POLL)
		bucket_us = 0;
	if (commits == 0)
		return false;

	/* Which commits are a stream's is known only after discovery, so those count one round late. */
	cost_us = commits * COMMIT_COST_US + stream_commits * (STREAM_COMMIT_COST_US - COMMIT_COST_US);
	stream_commits = 0;

	/* At the first call the count includes commits from before we started, at an unknown rate. */
	bucket_us = seen_at == 0 ? 0 : Min(Max(bucket_us - elapsed + cost_us, 0), BUCKET_SIZE_US);
	seen_commits += commits;
	polled_commits = commits;
	seen_at = pass->now;
	if (bucket_us == BUCKET_SIZE_US)
	{
		pg_atomic_write_u32(&pulsar_database->polling_outbox, 1);
		pulsar_again_in(pass, POLL_INTERVAL_MS);
		pass->busy = true;
	}
	return true;
}
