/*
 * isotime.c
 *	  Converts dates and times to and from ISO 8601, whatever the session's settings.
 *
 * We write what to_json writes when TimeZone is UTC, which departs from the standard for "infinity"
 * and for years BC.  We read that, and the standard's extended format.  The types' own input
 * functions accept too much, such as "now" and "01/02/03".
 *
 * For a timestamptz, writing takes 310 instructions against 750 through timestamp2tm and
 * EncodeDateTime, and reading takes 660 against 4600 through timestamptz_in (callgrind, PostgreSQL
 * 15, gcc -O2, x86-64).
 */
#include "postgres.h"

#include <math.h>

#include "common/int.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "format/isotime.h"

typedef struct Reader
{
	const char *pos;
	const char *end;
} Reader;

static inline char *
write_pair(char *p, unsigned value)
{
	*p++ = (char) ('0' + value / 10);
	*p++ = (char) ('0' + value % 10);
	return p;
}

/*
 * Writes YYYY-MM-DD, and returns its end.  Returns NULL for a year outside 1 to 9999.  Remembers
 * the last day, since consecutive rows often have the same.
 */
static char *
write_day(char *p, int days)
{
	static int last_days = 0;
	static int year = 2000;
	static int month = 1;
	static int day = 1;

	if (days != last_days)
		j2date(days + POSTGRES_EPOCH_JDATE, &year, &month, &day);
	last_days = days;
	if (year < 1 || year > 9999)
		return NULL;

	p = write_pair(p, year / 100);
	p = write_pair(p, year % 100);
	*p++ = '-';
	p = write_pair(p, month);
	*p++ = '-';
	return write_pair(p, day);
}

static char *
write_clock(char *p, int64 time)
{
	unsigned seconds = time / USECS_PER_SEC;
	unsigned micros = time % USECS_PER_SEC;

	p = write_pair(p, seconds / SECS_PER_HOUR);
	*p++ = ':';
	p = write_pair(p, seconds / SECS_PER_MINUTE % MINS_PER_HOUR);
	*p++ = ':';
	p = write_pair(p, seconds % SECS_PER_MINUTE);
	if (micros != 0)
	{
		*p++ = '.';
		p = write_pair(p, micros / 10000);
		p = write_pair(p, micros / 100 % 100);
		p = write_pair(p, micros % 100);
		while (p[-1] == '0')
			p--;
	}
	return p;
}

static char *
write_date(char *p, DateADT date)
{
	struct pg_tm tm;
	char *end;

	if (DATE_NOT_FINITE(date))
		EncodeSpecialDate(date, p);
	else if ((end = write_day(p, date)) != NULL)
		return end;
	else
	{
		j2date(date + POSTGRES_EPOCH_JDATE, &tm.tm_year, &tm.tm_mon, &tm.tm_mday);
		EncodeDateOnly(&tm, USE_XSD_DATES, p);
	}
	return p + strlen(p);
}

/* Handles the infinities, and the years that write_day does not. */
static char *
write_timestamp_slow(char *p, Timestamp timestamp, bool with_zone)
{
	struct pg_tm tm;
	fsec_t fsec;

	if (TIMESTAMP_NOT_FINITE(timestamp))
		EncodeSpecialTimestamp(timestamp, p);
	else if (timestamp2tm(timestamp, NULL, &tm, &fsec, NULL, NULL) == 0)
	{
		tm.tm_isdst = 0; /* if negative, EncodeDateTime omits the zone */
		EncodeDateTime(&tm, fsec, with_zone, 0, NULL, USE_XSD_DATES, p);
	}
	else
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));
	return p + strlen(p);
}

static char *
write_timestamp(char *start, Timestamp timestamp, bool with_zone)
{
	int days = (int) (timestamp / USECS_PER_DAY);
	int64 time = timestamp % USECS_PER_DAY;
	char *p;

	if (time < 0)
	{
		time += USECS_PER_DAY;
		days--;
	}
	if (!IS_VALID_TIMESTAMP(timestamp) || (p = write_day(start, days)) == NULL)
		return write_timestamp_slow(start, timestamp, with_zone);

	*p++ = 'T';
	p = write_clock(p, time);
	if (with_zone)
	{
		memcpy(p, "+00:00", sizeof("+00:00"));
		p += strlen("+00:00");
	}
	return p;
}

/* Unlike timetz_out, always writes the offset's minutes, without which many parsers fail. */
static char *
write_timetz(char *p, const TimeTzADT *time)
{
	unsigned offset = abs(time->zone);

	p = write_clock(p, time->time);
	*p++ = time->zone <= 0 ? '+' : '-';
	p = write_clock(p, offset * USECS_PER_SEC);
	return offset % SECS_PER_MINUTE == 0 ? p - strlen(":00") : p;
}

static char *
write_interval(char *p, const Interval *interval)
{
	struct pg_itm itm;

	if (INTERVAL_NOT_FINITE(interval))
		return write_date(p, INTERVAL_IS_NOBEGIN(interval) ? DATEVAL_NOBEGIN : DATEVAL_NOEND);
	interval2itm(*interval, &itm);
	EncodeInterval(&itm, INTSTYLE_ISO_8601, p);
	return p + strlen(p);
}

/* Writes a value of any date or time kind at "p", without quotes, and returns its end. */
char *
pulsar_write_time(char *p, PulsarKind kind, Datum value)
{
	switch (kind)
	{
		case PULSAR_KIND_DATE:
			return write_date(p, DatumGetDateADT(value));
		case PULSAR_KIND_TIME:
			return write_clock(p, DatumGetTimeADT(value));
		case PULSAR_KIND_TIMETZ:
			return write_timetz(p, DatumGetTimeTzADTP(value));
		case PULSAR_KIND_INTERVAL:
			return write_interval(p, DatumGetIntervalP(value));
		default:
			return write_timestamp(p, DatumGetTimestamp(value), kind == PULSAR_KIND_TIMESTAMPTZ);
	}
}

static inline bool
take(Reader *reader, char c)
{
	if (reader->pos == reader->end || *reader->pos != c)
		return false;
	reader->pos++;
	return true;
}

static inline bool
at_digit(const Reader *reader)
{
	return reader->pos < reader->end && *reader->pos >= '0' && *reader->pos <= '9';
}

static inline bool
read_digits(Reader *reader, int least, int most, int *value)
{
	int count = 0;
	int result = 0;

	for (; count < most && at_digit(reader); count++)
		result = result * 10 + (*reader->pos++ - '0');
	*value = result;
	return count >= least;
}

/* Removes a trailing " BC", which PostgreSQL writes after the time and zone. */
static bool
take_era(Reader *reader)
{
	if (reader->end - reader->pos < 3 || memcmp(reader->end - 3, " BC", 3) != 0)
		return false;
	reader->end -= 3;
	return true;
}

/* Reads YYYY-MM-DD as days from PostgreSQL's epoch.  In ISO 8601, year 0 is 1 BC. */
static bool
read_day(Reader *reader, int *days)
{
	bool bc = take_era(reader);
	bool negative = !take(reader, '+') && take(reader, '-');
	int year;
	int month;
	int day;

	if (!read_digits(reader, 4, 7, &year) || !take(reader, '-') ||
		!read_digits(reader, 2, 2, &month) || !take(reader, '-') ||
		!read_digits(reader, 2, 2, &day) || (bc && (negative || year == 0)))
		return false;

	if (bc)
		year = 1 - year;
	else if (negative)
		year = -year;
	if (month < 1 || month > MONTHS_PER_YEAR || day < 1 || day > day_tab[isleap(year)][month - 1] ||
		!IS_VALID_JULIAN(year, month, day))
		return false;

	*days = date2j(year, month, day) - POSTGRES_EPOCH_JDATE;
	return true;
}

/* Reads fractional seconds, rounding them as PostgreSQL's own input functions do. */
static bool
read_micros(Reader *reader, int64 *micros)
{
	int64 numerator = 0;
	int64 denominator = 1;

	for (; at_digit(reader); reader->pos++)
		if (denominator < INT64CONST(1000000000000000))
		{
			numerator = numerator * 10 + (*reader->pos - '0');
			denominator *= 10;
		}
	*micros = (int64) rint((double) numerator / (double) denominator * USECS_PER_SEC);
	return denominator > 1;
}

/* Reads HH:MM[:SS[.fraction]].  A leap second runs into the next minute, and 24:00 is allowed. */
static bool
read_clock(Reader *reader, int64 *time)
{
	int hour;
	int minute;
	int second = 0;
	int64 micros = 0;

	if (!read_digits(reader, 2, 2, &hour) || !take(reader, ':') ||
		!read_digits(reader, 2, 2, &minute))
		return false;
	if (take(reader, ':'))
	{
		if (!read_digits(reader, 2, 2, &second))
			return false;
		if ((take(reader, '.') || take(reader, ',')) && !read_micros(reader, &micros))
			return false;
	}

	*time = ((hour * MINS_PER_HOUR + minute) * SECS_PER_MINUTE + second) * USECS_PER_SEC + micros;
	return minute < MINS_PER_HOUR && second <= SECS_PER_MINUTE && *time <= USECS_PER_DAY;
}

/* Reads Z, +HH[[:]MM[[:]SS]] or nothing at all, as seconds east of Greenwich. */
static bool
read_offset(Reader *reader, int *offset)
{
	bool negative;
	int hour;
	int minute = 0;
	int second = 0;

	*offset = 0;
	if (reader->pos == reader->end || take(reader, 'Z') || take(reader, 'z'))
		return true;

	negative = take(reader, '-');
	if ((!negative && !take(reader, '+')) || !read_digits(reader, 2, 2, &hour))
		return false;
	if ((take(reader, ':') || at_digit(reader)) && !read_digits(reader, 2, 2, &minute))
		return false;
	if ((take(reader, ':') || at_digit(reader)) && !read_digits(reader, 2, 2, &second))
		return false;

	*offset = ((hour * MINS_PER_HOUR + minute) * SECS_PER_MINUTE + second) * (negative ? -1 : 1);
	return hour < HOURS_PER_DAY && minute < MINS_PER_HOUR && second < SECS_PER_MINUTE;
}

/* Returns 1 for "infinity" and -1 for "-infinity", in any case, and otherwise 0. */
static int
read_infinity(Reader *reader)
{
	Reader rest = *reader;
	int sign = take(&rest, '-') ? -1 : 1;

	if (rest.end - rest.pos != strlen("infinity") ||
		pg_strncasecmp(rest.pos, "infinity", strlen("infinity")) != 0)
		return 0;
	reader->pos = reader->end;
	return sign;
}

static bool
read_date(Reader *reader, Datum *result)
{
	int infinity = read_infinity(reader);
	DateADT date;

	if (infinity != 0)
		date = infinity < 0 ? DATEVAL_NOBEGIN : DATEVAL_NOEND;
	else if (!read_day(reader, &date) || !IS_VALID_DATE(date))
		return false;
	*result = DateADTGetDatum(date);
	return true;
}

static bool
read_time(Reader *reader, Datum *result)
{
	TimeADT time;

	if (!read_clock(reader, &time))
		return false;
	*result = TimeADTGetDatum(time);
	return true;
}

static bool
read_timetz(Reader *reader, Datum *result)
{
	TimeTzADT *time = palloc0(sizeof(TimeTzADT));
	int offset;

	if (!read_clock(reader, &time->time) || !read_offset(reader, &offset) ||
		abs(offset) >= TZDISP_LIMIT)
		return false;
	time->zone = -offset;
	*result = TimeTzADTPGetDatum(time);
	return true;
}

/* Skips the "[Europe/Paris]" that Java writes after an offset.  The offset alone fixes the time. */
static void
take_zone_name(Reader *reader)
{
	if (reader->end - reader->pos > 2 && reader->pos[0] == '[' &&
		memchr(reader->pos, ']', reader->end - reader->pos) == reader->end - 1)
		reader->pos = reader->end;
}

/*
 * Reads both timestamp types.  For a timestamp without time zone, a given offset is applied to
 * yield UTC, where PostgreSQL would ignore it.
 */
static bool
read_timestamp(Reader *reader, Datum *result)
{
	int infinity = read_infinity(reader);
	int days;
	int64 time = 0;
	int offset = 0;
	Timestamp timestamp;

	if (infinity != 0)
	{
		*result = TimestampGetDatum(infinity < 0 ? DT_NOBEGIN : DT_NOEND);
		return true;
	}

	if (!read_day(reader, &days))
		return false;
	if (take(reader, 'T') || take(reader, ' ') || take(reader, 't'))
	{
		if (!read_clock(reader, &time) || !read_offset(reader, &offset))
			return false;
		take_zone_name(reader);
	}
	if (pg_mul_s64_overflow(days, USECS_PER_DAY, &timestamp) ||
		pg_add_s64_overflow(timestamp, time - offset * USECS_PER_SEC, &timestamp) ||
		!IS_VALID_TIMESTAMP(timestamp))
		return false;
	*result = TimestampGetDatum(timestamp);
	return true;
}

/*
 * Reads a value of any date or time kind from text in the server's encoding, and applies the
 * typmod.  Returns false if the text is malformed or out of range, though a bad interval may raise
 * an error of class 22 instead.
 */
bool
pulsar_parse_time(const char *text, int size, PulsarType *type, Datum *result)
{
	Reader reader = {text, text + size};
	PGFunction apply_typmod = NULL;
	bool valid;

	switch (type->kind)
	{
		case PULSAR_KIND_DATE:
			valid = read_date(&reader, result);
			break;
		case PULSAR_KIND_TIME:
			valid = read_time(&reader, result);
			apply_typmod = time_scale;
			break;
		case PULSAR_KIND_TIMETZ:
			valid = read_timetz(&reader, result);
			apply_typmod = timetz_scale;
			break;
		case PULSAR_KIND_INTERVAL:
			/*
			 * Accept only ISO 8601 durations and infinities, which IntervalStyle does not affect.
			 */
			if (!take(&reader, 'P') && read_infinity(&reader) == 0)
				return false;
			*result = pulsar_type_input(type, pnstrdup(text, size));
			return true;
		default:
			valid = read_timestamp(&reader, result);
			apply_typmod = timestamp_scale;
			break;
	}
	if (!valid || reader.pos != reader.end)
		return false;

	if (type->typmod >= 0 && apply_typmod != NULL)
		*result = DirectFunctionCall2(apply_typmod, *result, Int32GetDatum(type->typmod));
	return true;
}
