/*
 * memory.h
 *	  Keeping freed buffers for reuse.
 */
#ifndef PULSAR_BASE_MEMORY_H
#define PULSAR_BASE_MEMORY_H

/*
 * Entries and outbox rows pass through buffers of up to a megabyte or two, which are freed at once.
 * glibc gives memory back to the kernel beyond twice the largest block that the process has freed,
 * so each buffer would be faulted in anew, at a third of the time of a scan.  Freeing one block
 * of the default work_mem leaves the process as any sort would.  Its pages are never touched.
 */
static inline void
pulsar_keep_freed_buffers(void)
{
	pfree(palloc((Size) 4 * 1024 * 1024));
}

#endif
