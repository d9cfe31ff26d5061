/*
 * gap_wait.c
 *	  Making a Key_Shared consumer's entries wait for those that they may have overtaken.
 */
#include "postgres.h"

#include "log/gap_wait.h"

/* A feed waits longer than this before it gives up on a quiet log. */
#define WAIT_MS 700

/* The entries that overtake are from one read of the broker's, so much more than that did not. */
#define MAX_OVERTAKING (2 * PULSAR_BROKER_READ_ENTRIES)

/* Most waits are in vain, so they add no room once all of a client's consumers hold this much. */
#define MAX_QUEUED_BYTES (4 * PULSAR_BROKER_READ_BYTES)

/* During the wait the broker is pinged every PING_MS.  Of a pause, only MAX_PAUSE_MS count. */
#define PING_MS 100
#define MAX_PAUSE_MS 300

void
pulsar_gap_wait_reset(PulsarGapWait *wait, PulsarConsumer *consumer)
{
	*wait = (PulsarGapWait){.left = -1};
	consumer->out_of_order = false;
}

bool
pulsar_gap_wait_holds(const PulsarGapWait *wait, const PulsarConsumer *consumer,
					  PulsarPosition expected)
{
	const PulsarEntry *first = pulsar_consumer_peek(consumer);

	return wait->left > 0 && first &&
		   list_length(consumer->entries) - consumer->taken <= MAX_OVERTAKING &&
		   pulsar_before(expected, first->origin);
}

/* A broker that does not answer cannot deliver either, so its silence does not count. */
static void
count_down(PulsarGapWait *wait, PulsarConn *conn)
{
	PulsarClient *client = conn->client;
	long elapsed = TimestampDifferenceMilliseconds(wait->counted_at, client->now);

	if (conn->heard_at > wait->counted_at && elapsed >= PING_MS)
	{
		wait->left = Max(wait->left - (int) Min(elapsed, MAX_PAUSE_MS), 0);
		wait->counted_at = client->now;
	}
	if (wait->left == 0)
		return;
	if (conn->heard_at <= wait->counted_at && conn->pings == 0)
		pulsar_conn_ping(conn);
	(void) pulsar_client_due(client, TimestampTzPlusMilliseconds(client->now, PING_MS));
}

/* Once earlier entries have begun to come, the wait lasts as long as they do, or lack permits. */
int64
pulsar_gap_wait_poll(PulsarGapWait *wait, PulsarConsumer *consumer, PulsarPosition expected,
					 bool has_room)
{
	bool awaited = wait->overtaken && pulsar_gap_wait_holds(wait, consumer, expected);
	bool restart = consumer->out_of_order || (awaited && consumer->permits <= 0) ||
				   (wait->left < 0 && has_room);

	if (restart)
	{
		wait->left = WAIT_MS;
		wait->counted_at = consumer->handle.client->now;
	}
	wait->overtaken |= consumer->out_of_order;
	consumer->out_of_order = false;
	if (wait->left > 0 && (has_room || !awaited || !restart))
		count_down(wait, consumer->handle.conn);
	if (!has_room || !pulsar_gap_wait_holds(wait, consumer, expected) ||
		(!wait->overtaken && consumer->handle.client->queued_bytes >= MAX_QUEUED_BYTES))
		return 0;
	return consumer->queued_bytes;
}
