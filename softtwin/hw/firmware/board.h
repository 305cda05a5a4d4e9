/* The buffer sizes of the Nucleo and the virtual rig. An Arduino's build replaces this file with one from the rig's. */
#define MAX_CHAMBERS 24u
#define MAX_ANALOG 4u
#define MAX_MESSAGE 240u
#define OUTBOX_SIZE 1024u /* A power of two. */
