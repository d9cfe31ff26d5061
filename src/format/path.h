/*
 * path.h
 *	  The tree of fields that a row's columns name, and how names are matched.
 *
 * Each column has a path into the body: a single name, or the names of a JSON pointer.  The paths
 * of all columns are merged into a tree of steps, which every codec walks.
 *
 * A field matches a step exactly or, failing that, "loosely": ignoring ASCII case, underscores,
 * hyphens and spaces, so that column order_id finds field orderId.
 */
#ifndef PULSAR_PATH_H
#define PULSAR_PATH_H

#include "format/types.h"

/*
 * A leaf has a type, and stands for a column.  Any other step stands for an object whose fields are
 * its children.  Siblings can share a name, but at most one of those is not a leaf.  The root has
 * no name, and is a leaf if one column takes the whole body.
 */
typedef struct PulsarPathStep
{
	const char *name;  /* in UTF-8 */
	const char *label; /* the name in the server's encoding */
	PulsarType *type;
	List *children;

	/* Names of the children and of unused columns here, which no other step may match loosely. */
	List *reserved_names;

	/* A leaf's column; for any other step, the first column below it */
	int index; /* into the row's arrays of values and nulls */
	const char *column;

	/* Plans that the codecs compile at first use.  A tree either reads or writes, never both. */
	MemoryContext context;
	void *json_plan;
	List *record_plans;
} PulsarPathStep;

/* A row being decoded. */
typedef struct PulsarRow
{
	Datum *values;
	bool *nulls;
	AttrNumber column; /* the column being read, or 0; for error reports */
	bool exact;		   /* cleared by a JSON object whose fields are not just those of its steps */
} PulsarRow;

extern PulsarPathStep *pulsar_path_tree(TupleDesc desc, const PulsarField *fields, int nfields);
extern void pulsar_check_writable(const PulsarPathStep *step);
extern void pulsar_fill_absent(const PulsarPathStep *step, PulsarRow *row);
extern bool pulsar_all_null(const PulsarPathStep *step, const bool *nulls);
extern int pulsar_step_as_index(const PulsarPathStep *step);

extern bool pulsar_names_match_loosely(const char *a, int a_size, const char *b, int b_size);
extern uint32 pulsar_loose_name_hash(const char *name, int size);
extern bool pulsar_name_listed(const List *names, const char *name, int size);
pg_noreturn extern void pulsar_report_ambiguous_field(const char *wanted, const char *a,
													  const char *b);

/* Records which column to name if an error is raised. */
static inline void
pulsar_set_error_column(PulsarRow *row, const PulsarPathStep *step)
{
	row->column = (AttrNumber) (step->index + 1);
}

#endif
