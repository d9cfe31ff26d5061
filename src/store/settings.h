/*
 * settings.h
 *	  The pulsar.* settings.
 */
#ifndef PULSAR_SETTINGS_H
#define PULSAR_SETTINGS_H

extern int pulsar_buffer_size; /* kB */
extern int pulsar_idle_detach; /* ms */

extern void pulsar_define_settings(void);

#endif
