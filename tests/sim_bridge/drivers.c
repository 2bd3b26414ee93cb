/* Stands in for libvulkan and libcuda on a machine with an Intel GPU and three of NVIDIA's, whose UUIDs repeat the
   bytes aa, bb and cc. CUDA lists those in that order, and Vulkan lists Intel's, cc, aa and bb. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct ids { int type; void *next; uint8_t uuid[16]; };
struct properties { int type; struct ids *next; uint32_t api, driver, vendor; };
static uint8_t adapters[] = {0x11, 0xcc, 0xaa, 0xbb}, visible[8];
static int visible_count;

int vkCreateInstance(void *request, void *allocator, void **instance) { *instance = adapters; return 0; }

int vkEnumeratePhysicalDevices(void *instance, uint32_t *count, void **devices) {
    *count = sizeof adapters;
    for (int number = 0; devices && number < *count; number++) devices[number] = adapters + number;
    return 0;
}

void vkGetPhysicalDeviceProperties2(uint8_t *device, struct properties *properties) {
    properties->vendor = *device == 0x11 ? 0x8086 : 0x10de;
    memset(properties->next->uuid, *device, 16);
}

int cuInit(unsigned flags) {
    for (char *word = strtok(strdup(getenv("CUDA_VISIBLE_DEVICES")), ","); word; word = strtok(0, ",")) {
        int number = strncmp(word, "GPU-", 4) ? word[0] - '0' : word[4] - 'a';
        if (number < 0 || number > 2) break;
        visible[visible_count++] = 0xaa + 0x11 * number;
    }
    return visible_count ? 0 : 100;
}

int cuDeviceGetCount(int *count) { *count = visible_count; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetUuid(uint8_t *uuid, int device) { memset(uuid, visible[device], 16); return 0; }
