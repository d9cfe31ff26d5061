/*
 * feed_verify.c
 *	  Making sure, after each attachment, that one partition's ack state describes the log.
 *
 * Any reconnection can lead to another cluster, which issues the same message ids.  Our ack state
 * would then discard that cluster's messages as redeliveries, and acknowledge them.  So until it is
 * verified, a feed admits nothing and acknowledges nothing.
 */
#include "postgres.h"

#include "executor/spi.h"

#include "ipc/worker_xact.h"
#include "worker/feeder/feed.h"

/* How often to look whether the transactions that hold another log's messages have ended. */
#define HOLDERS_POLL_MS 20

static void
begin_check(PulsarFeed *feed, const PulsarCursorStats *stats)
{
	PulsarCursor cursor = {pulsar_ranges_create()};
	PulsarPartition *partition = pulsar_feed_lock(feed, LW_SHARED);

	(void) pulsar_subscription_collect_done(feed->subscription, feed->partition, -1, &cursor.done);
	cursor.publish_time = partition->publish_time;
	cursor.fingerprint = partition->fingerprint;
	cursor.confirmed = partition->confirmed;
	pulsar_feed_unlock(feed);

	pulsar_cursor_check_begin(&feed->attachment.check, feed->topic, feed->partition, &cursor,
							  stats);
}

/* Whether an open transaction could still write a cursor row.  The caller holds the lock. */
static bool
has_holders(const PulsarPartition *partition)
{
	return pulsar_rules_any(pulsar_partition_ack_state(partition), PULSAR_FULL_RANGE,
							PULSAR_STATE_BIT(PULSAR_LEASED) | PULSAR_STATE_BIT(PULSAR_ACKING));
}

/*
 * Discards the cursor rows and the ack state, which ends the partition's receipts.  Returns false
 * if that must be done again, because a transaction holds messages or has committed meanwhile.
 */
static bool
discard_cursor(PulsarFeed *feed)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(feed->subscription);
	PulsarPartition *partition = pulsar_feed_lock(feed, LW_SHARED);
	uint64 commits = partition->commits;
	bool quiet = !has_holders(partition);

	pulsar_feed_unlock(feed);
	if (!quiet)
		return false;

	(void) pulsar_cursor_read(name, feed->partition, true);
	pulsar_bitmaps_trim(name, feed->partition, PULSAR_LAST_POSITION);
	if (feed->attachment.check.verdict == PULSAR_CURSOR_FOREIGN)
	{
		pulsar_worker_query("SELECT pulsar._renumber_dead_letters($1, $2, $3, $4::int)", 4,
							(const char *[]){name.ref.server, name.ref.topic, name.name,
											 psprintf("%d", feed->partition)});
		SPI_finish();
	}
	pulsar_worker_xact_commit();

	partition = pulsar_feed_lock(feed, LW_EXCLUSIVE);
	quiet = !has_holders(partition) && partition->commits == commits;
	if (quiet)
		pulsar_partition_reset(partition);
	pulsar_feed_unlock(feed);
	feed->must_fold = true;
	return quiet;
}

bool
pulsar_feed_verify(PulsarFeed *feed, PulsarPass *pass)
{
	PulsarCursorCheck *check = &feed->attachment.check;
	PulsarCursorStats stats;
	PulsarPosition confirmed;

	if (feed->attachment.verified)
		return true;
	if (check->verdict == PULSAR_CURSOR_UNCHECKED && check->reader == NULL)
	{
		if (!feed->subscriber->cursor_stats(feed->subscriber, &stats))
			return false;
		begin_check(feed, &stats);
	}
	if (!pulsar_cursor_check_poll(check))
		return false;

	if (check->verdict == PULSAR_CURSOR_FOREIGN)
		pulsar_feed_post_notice(feed, PULSAR_NOTICE_REPLACED, pass->now);
	if (check->verdict == PULSAR_CURSOR_APPLIES)
	{
		pulsar_fingerprint_advance(&pulsar_feed_lock(feed, LW_EXCLUSIVE)->fingerprint,
								   check->fingerprint);
		pulsar_feed_unlock(feed);
	}
	else if (!discard_cursor(feed))
	{
		pulsar_again_in(pass, HOLDERS_POLL_MS);
		return false;
	}
	confirmed = pulsar_feed_lock(feed, LW_SHARED)->confirmed;
	pulsar_feed_unlock(feed);

	/* A broker's floor stays before a batch until all of it is acknowledged. */
	feed->attachment.confirmed = pulsar_entry_start(confirmed.ledger, confirmed.entry);
	return feed->attachment.verified = true;
}
