/*
 * early.c
 *	  Starts AddressSanitizer before any other library of the server.
 *
 * A preloaded runtime otherwise starts at the first malloc.  If that comes from within newlocale,
 * as it does with p11-kit, it spoils one of libc's locks and the server hangs.
 */
extern void __asan_init(void);

__attribute__((constructor)) static void
start_sanitizer(void)
{
	__asan_init();
}
